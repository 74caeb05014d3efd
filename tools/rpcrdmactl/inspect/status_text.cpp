#include "status_text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

namespace rpcrdma::ctl {
namespace {

using control::Json;
using Row = std::vector<std::string>;

/// A value for people, or a dash: a process of another version may leave any key out.
std::string show(const Json& object, const char* key) {
  const auto found = object.find(key);
  if (found == object.end() || found->is_structured()) {
    return "-";
  }
  return found->is_string() ? found->get<std::string>() : found->dump();
}

double number(const Json& object, const char* key) {
  const auto found = object.find(key);
  return found != object.end() && found->is_number() ? found->get<double>() : 0;
}

const Json& part(const Json& object, const char* key) {
  static const Json kNothing;
  const auto found = object.find(key);
  return found != object.end() ? *found : kNothing;
}

std::string table(const std::vector<Row>& rows) {
  std::vector<std::size_t> widths;
  for (const Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      text += fmt::format("  {:<{}}", row[column], column + 1 < row.size() ? widths[column] : 1);
    }
    text += '\n';
  }
  return text;
}

std::string heading(const std::string& name, const Json& process) {
  const std::string problem = process.contains("problem") ? ": " + show(process, "problem") : "";
  return fmt::format("{} is {}{}\n", name, show(process, "state"), problem);
}

std::vector<Row> process_rows(const Json& process) {
  constexpr double kMebibyte = 1024 * 1024;
  const Json& memory = part(process, "memory");
  return {
      {"process", fmt::format("{}, version {}", show(process, "pid"), show(process, "version"))},
      {"memory", fmt::format("{:.1f} MiB registered, {:.1f} MiB in use",
                             number(memory, "registered_bytes") / kMebibyte,
                             number(memory, "in_use_bytes") / kMebibyte)}};
}

/// Such as "credit 12, buffer 3".
std::string current_waits(const Json& connection) {
  std::string text;
  for (const Json& wait : part(connection, "waits")) {
    if (number(wait, "waiting") > 0) {
      text += fmt::format("{}{} {}", text.empty() ? "" : ", ", show(wait, "name"),
                          show(wait, "waiting"));
    }
  }
  return text.empty() ? "-" : text;
}

std::string connection_table(const Json& process) {
  std::vector<Row> rows{{"CONN", "STATE", "TRANSPORT", "PEER", "DEVICE", "MEMREG", "SLOTS",
                         "IN FLIGHT", "WAITING FOR"}};
  for (const Json& connection : part(process, "connections")) {
    Row& row = rows.emplace_back();
    for (const char* key :
         {"conn", "state", "transport", "peer", "device", "memreg", "slots", "in_flight"}) {
      row.push_back(show(connection, key));
    }
    row.push_back(current_waits(connection));
  }
  return rows.size() > 1 ? table(rows) : "";
}

void add_history(std::vector<Row>& rows, const Json& connection) {
  rows.push_back({"reconnects", show(connection, "reconnects")});
  if (connection.contains("outage_ms")) {
    std::string outage = fmt::format("{:.1f} s", number(connection, "outage_ms") / 1000);
    if (connection.contains("next_attempt_ms")) {
      outage += fmt::format(", next attempt in {} ms", show(connection, "next_attempt_ms"));
    }
    rows.push_back({"outage", std::move(outage)});
  }
  if (connection.contains("last_error")) {
    rows.push_back({"last error", show(connection, "last_error")});
  }
}

}  // namespace

std::string daemon_text(const Json& daemon) {
  std::string text = heading("rpcrdmad", daemon);
  if (!daemon.contains("pid")) {
    return text;
  }
  std::vector<Row> rows = process_rows(daemon);
  rows.push_back({"calls", fmt::format("{}, {} duplicates", show(daemon, "calls"),
                                       show(daemon, "duplicates"))});
  for (const Json& listener : part(daemon, "listeners")) {
    if (listener.contains("problem")) {
      rows.push_back({listener.contains("optional") ? "standing by" : "not listening",
                      show(listener, "url") + ": " + show(listener, "problem")});
    } else {
      rows.push_back({"listening", show(listener, "url")});
    }
  }
  return text + table(rows) + connection_table(daemon);
}

std::string mount_text(const Json& mount) {
  std::string text =
      heading(fmt::format("{} ({})", show(mount, "mountpoint"), show(mount, "source")), mount);
  if (!mount.contains("pid")) {
    return text;
  }
  std::vector<Row> rows = process_rows(mount);
  rows.push_back({"calls", fmt::format("{}, {} waiting, {} replayed", show(mount, "calls"),
                                       show(mount, "waiting"), show(mount, "replayed"))});
  rows.push_back({"unwritten", fmt::format("{} bytes", show(mount, "unwritten_bytes"))});
  for (const Json& connection : part(mount, "connections")) {
    add_history(rows, connection);
  }
  return text + table(rows) + connection_table(mount);
}

}  // namespace rpcrdma::ctl
