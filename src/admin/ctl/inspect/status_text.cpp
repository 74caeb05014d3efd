#include "admin/ctl/inspect/status_text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "admin/control/json_access.hpp"
#include "admin/ctl/inspect/times.hpp"
#include "admin/ctl/terminal.hpp"

namespace rpcrdma::ctl {
namespace {

using control::Json;
using control::number_at;
using control::value_at;

/// The value as text, or a dash: a process of another version may leave any key out.
std::string show(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_structured()) {
    return "-";
  }
  return found->is_string() ? found->get<std::string>() : found->dump();
}

TextStyle style_of_state(const std::string& state) {
  if (state == "up" || state == "connected") {
    return TextStyle::good;
  }
  if (state == "idle") {
    return TextStyle::plain;
  }
  return state == "degraded" || state == "draining" ? TextStyle::warning : TextStyle::bad;
}

std::string heading(const std::string& name, const Json& process) {
  const std::string state = show(process, "state");
  const std::string problem = process.contains("problem") ? ": " + show(process, "problem") : "";
  return fmt::format("{} is {}{}\n", colourize(name, TextStyle::strong),
                     colourize(state, style_of_state(state)), problem);
}

Row titles(std::initializer_list<const char*> names) {
  Row row;
  for (const char* name : names) {
    row.emplace_back(name, TextStyle::faint);
  }
  return row;
}

std::string operation_table(const Json& process) {
  constexpr double kMebibyte = 1024 * 1024;
  std::vector<Row> rows{
      titles({"OPERATION", "CALLS", "ERRORS", "CALLS/S", "MiB/S", "P50", "P90", "P99"})};
  for (const auto& [name, operation] : value_at(process, "operations").items()) {
    Row row{name,
            show(operation, "calls"),
            {show(operation, "errors"),
             number_at(operation, "errors") > 0 ? TextStyle::bad : TextStyle::plain},
            fmt::format("{:.1f}", number_at(operation, "calls_per_second")),
            fmt::format("{:.1f}", number_at(operation, "bytes_per_second") / kMebibyte)};
    for (const char* key : {"p50_ms", "p90_ms", "p99_ms"}) {
      row.emplace_back(operation.contains(key) ? format_milliseconds(number_at(operation, key))
                                               : "-");
    }
    rows.push_back(std::move(row));
  }
  for (Row& row : rows) {
    std::for_each(row.begin() + 1, row.end(), [](Cell& cell) { cell.align = Align::right; });
  }
  const std::string note = fmt::format("rates and times are over the last {}",
                                       format_milliseconds(number_at(process, "interval_ms")));
  return rows.size() > 1 ? table(rows) + table({{{note, TextStyle::faint}}}) : "";
}

std::vector<Row> process_rows(const Json& process) {
  constexpr double kMebibyte = 1024 * 1024;
  const Json& memory = value_at(process, "memory");
  return {{"process", fmt::format("{}, version {}, running for {}", show(process, "pid"),
                                  show(process, "version"),
                                  format_milliseconds(number_at(process, "uptime_ms")))},
          {"memory", fmt::format("{:.1f} MiB registered, {:.1f} MiB in use",
                                 number_at(memory, "registered_bytes") / kMebibyte,
                                 number_at(memory, "in_use_bytes") / kMebibyte)}};
}

/// Such as "credit 12, buffer 3".
std::string current_waits(const Json& connection) {
  std::string text;
  for (const Json& wait : value_at(connection, "waits")) {
    if (number_at(wait, "waiting") > 0) {
      text += fmt::format("{}{} {}", text.empty() ? "" : ", ", show(wait, "name"),
                          show(wait, "waiting"));
    }
  }
  return text.empty() ? "-" : text;
}

std::string connection_table(const Json& process) {
  std::vector<Row> rows{titles({"CONN", "STATE", "TRANSPORT", "PEER", "DEVICE", "MEMREG", "SLOTS",
                                "IN FLIGHT", "WAITING FOR"})};
  const Json& connections = value_at(process, "connections");
  const bool has_links =
      std::ranges::any_of(connections, [](const Json& each) { return each.contains("link"); });
  if (has_links) {
    std::ranges::move(titles({"LINK", "GID"}), std::back_inserter(rows.front()));
  }
  for (const Json& connection : connections) {
    Row& row = rows.emplace_back();
    for (const char* key :
         {"conn", "state", "transport", "peer", "device", "memreg", "slots", "in_flight"}) {
      row.emplace_back(show(connection, key));
    }
    row[1].style = style_of_state(row[1].text);
    if (connection.contains("use") && value_at(connection, "use") != "active") {
      row[1].text += ", " + show(connection, "use");
    }
    row.emplace_back(current_waits(connection));
    if (has_links) {
      row.insert(row.end(), {show(connection, "link"), show(connection, "gid")});
    }
  }
  return rows.size() > 1 ? table(rows) : "";
}

/// Each row's title begins with `path`, which tells the connections of a multipath mount apart.
void add_history(std::vector<Row>& rows, const Json& connection, const std::string& path) {
  if (path.empty() || number_at(connection, "reconnects") > 0) {
    rows.push_back({path + "reconnects", show(connection, "reconnects")});
  }
  if (connection.contains("outage_ms")) {
    std::string outage = format_milliseconds(number_at(connection, "outage_ms"));
    if (connection.contains("next_attempt_ms")) {
      outage += fmt::format(", next attempt in {} ms", show(connection, "next_attempt_ms"));
    }
    rows.push_back({path + "outage", std::move(outage)});
  }
  if (connection.contains("last_error")) {
    rows.push_back({path + "last error", show(connection, "last_error")});
  }
}

void add_state_summary(std::vector<Row>& rows, const Json& state) {
  if (number_at(state, "client_count") > 0) {
    rows.push_back(
        {"NFSv4", fmt::format("clients {}, opens {}, locks {}", show(state, "client_count"),
                              show(state, "open_count"), show(state, "lock_count"))});
  }
  if (const Json& held = value_at(state, "delegations");
      number_at(held, "granted") + number_at(held, "read") + number_at(held, "write") > 0) {
    rows.push_back(
        {"delegations", fmt::format("read {}, write {}; {} granted, {} recalled, {} revoked",
                                    show(held, "read"), show(held, "write"), show(held, "granted"),
                                    show(held, "recalled"), show(held, "revoked"))});
  }
  if (const Json& grace = value_at(state, "grace"); grace.is_object()) {
    rows.push_back(
        {"grace",
         {fmt::format("new locks may wait up to {} for earlier clients: {}",
                      format_milliseconds(number_at(grace, "left_ms")), show(grace, "clients")),
          TextStyle::warning}});
  }
}

/// A table of the first items of a list, with a column for each key.
std::string state_table(const Json& list, Row heads, std::initializer_list<const char*> keys) {
  constexpr std::size_t kMaxRows = 20;
  std::vector<Row> rows{std::move(heads)};
  for (const Json& item : list) {
    if (rows.size() > kMaxRows) {
      return table(rows) + table({{{"--json lists more", TextStyle::faint}}});
    }
    Row& row = rows.emplace_back();
    for (const std::string key : keys) {
      row.emplace_back(key.ends_with("_ms") ? format_milliseconds(number_at(item, key))
                                            : show(item, key.c_str()));
    }
  }
  return rows.size() > 1 ? table(rows) : "";
}

std::string state_tables(const Json& state) {
  return state_table(
             value_at(state, "clients"),
             titles({"CLIENT", "HOST", "OPENS", "LOCKS", "DELEGATIONS", "LEASE LEFT", "NAME"}),
             {"client", "host", "opens", "locks", "delegations", "lease_left_ms", "name"}) +
         state_table(value_at(state, "opens"), titles({"OPEN", "DENY", "CLIENT", "INODE", "NAME"}),
                     {"access", "deny", "client", "inode", "name"}) +
         state_table(value_at(state, "locks"),
                     titles({"LOCK", "FIRST", "LAST", "CLIENT", "INODE", "NAME"}),
                     {"type", "first", "last", "client", "inode", "name"});
}

std::string daemon_text(const Json& daemon) {
  std::string text = heading("rpcrdmad", daemon);
  if (!daemon.contains("pid")) {
    return text;
  }
  std::vector<Row> rows = process_rows(daemon);
  rows.push_back({"calls", fmt::format("{}, {} duplicates", show(daemon, "calls"),
                                       show(daemon, "duplicates"))});
  if (daemon.contains("threads")) {
    rows.push_back({"threads", show(daemon, "threads")});
  }
  for (const Json& listener : value_at(daemon, "listeners")) {
    if (listener.contains("problem")) {
      rows.push_back({listener.contains("optional") ? "standing by" : "not listening",
                      show(listener, "url") + ": " + show(listener, "problem")});
    } else {
      rows.push_back({"listening", show(listener, "url")});
    }
  }
  const Json& state = value_at(daemon, "nfs4");
  add_state_summary(rows, state);
  return text + table(rows) + connection_table(daemon) + state_tables(state) +
         operation_table(daemon);
}

std::string mount_text(const Json& mount) {
  std::string text =
      heading(fmt::format("{} ({})", show(mount, "mountpoint"), show(mount, "source")), mount);
  if (!mount.contains("pid")) {
    return text;
  }
  std::vector<Row> rows = process_rows(mount);
  if (value_at(mount, "outdated") == true) {
    rows.push_back({"program", "older than the one installed; run rpcrdmactl upgrade"});
  }
  if (mount.contains("upgrade_problem")) {
    rows.push_back({"last upgrade", "failed: " + show(mount, "upgrade_problem")});
  }
  rows.push_back({"options", show(mount, "options")});
  if (value_at(mount, "locks") == "local") {
    rows.push_back({"locks", "local: they exclude only the users of this mount"});
  } else if (value_at(mount, "locks") == "server") {
    rows.push_back({"locks", "server: they exclude other nodes"});
  } else if (value_at(mount, "locks") == "none") {
    rows.push_back({"locks", "none: they fail with ENOLCK; mount with version 4, or with nolock"});
  } else if (value_at(mount, "locks") == "mixed") {
    rows.push_back(
        {"locks", fmt::format("mixed: those of local_lock= are local, and the others {}",
                              value_at(mount, "nfs_version") == "3" ? "fail with ENOLCK"
                                                                    : "exclude other nodes")});
  }
  rows.push_back({"calls", fmt::format("{}, {} waiting, {} replayed", show(mount, "calls"),
                                       show(mount, "waiting"), show(mount, "replayed"))});
  rows.push_back({"unwritten", fmt::format("{} bytes", show(mount, "unwritten_bytes"))});
  if (number_at(mount, "delegations_granted") > 0) {
    rows.push_back(
        {"delegations",
         fmt::format("{} held, of {} granted; {} recalled", show(mount, "delegations"),
                     show(mount, "delegations_granted"), show(mount, "delegations_recalled"))});
  }
  if (number_at(mount, "fallbacks") > 0) {
    rows.push_back({"moves to tcp", show(mount, "fallbacks")});
  }
  const Json& connections = value_at(mount, "connections");
  std::size_t number = 0;
  for (const Json& connection : connections) {
    add_history(rows, connection, connections.size() > 1 ? fmt::format("path {} ", ++number) : "");
  }
  return text + table(rows) + connection_table(mount) + operation_table(mount);
}

}  // namespace

std::string status_text(const Json& status) {
  std::string text = status["daemon"].is_null() ? "" : daemon_text(status["daemon"]);
  for (const Json& mount : status["mounts"]) {
    text += (text.empty() ? "" : "\n") + mount_text(mount);
  }
  return text;
}

}  // namespace rpcrdma::ctl
