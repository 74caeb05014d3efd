#include "admin/control/protocol.hpp"

#include <fmt/core.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <fstream>
#include <span>
#include <sstream>
#include <tuple>

#include "admin/control/json_access.hpp"
#include "admin/control/state_json.hpp"
#include "admin/log/log_history.hpp"
#include "admin/metrics/operations.hpp"
#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::control {
namespace {

/// Copying and printing JSON recurse, so nothing deeper is accepted from a peer.
constexpr std::size_t kMaxDepth = 16;

/// Bounds the keys of one object, since the parser compares each key with all earlier keys.
constexpr std::size_t kMaxKeys = 4 * ProcedureStatus::kMaxListed;

/// In the order of ExportsQuery::Action.
constexpr std::array<std::string_view, 3> kExportsCommands{"exports", "reload", "explain"};

const TimePoint kStarted = std::chrono::steady_clock::now();

/// Checks depth and keys in a separate pass that builds no value. With a callback, nlohmann/json
/// takes quadratic time to build an array of objects.
bool is_within_limits(std::string_view text) {
  std::array<std::size_t, kMaxDepth + 2> keys{};  // In the open object at each depth.
  bool is_valid = true;
  const auto check_event = [&](int signed_depth, Json::parse_event_t event, const Json& parsed) {
    const auto depth = static_cast<std::size_t>(signed_depth);
    if (depth > kMaxDepth) {
      is_valid = false;
    } else if (event == Json::parse_event_t::object_start) {
      keys.at(depth + 1) = 0;
    } else if (event == Json::parse_event_t::key) {
      const auto& key = parsed.get_ref<const std::string&>();
      is_valid = is_valid && ++keys.at(depth) <= kMaxKeys && printable(key) == key;
    }
    return false;
  };
  std::ignore = Json::parse(text, check_event, /*allow_exceptions=*/false);
  return is_valid;
}

void make_printable(Json& json) {
  if (json.is_string()) {
    json = printable(json.get_ref<const std::string&>());
  } else if (json.is_structured()) {
    for (Json& member : json) {
      make_printable(member);
    }
  }
}

/// Null unless `text` is a JSON object with printable keys. Its strings are made printable.
Json parse_object(std::string_view text) {
  Json parsed =
      is_within_limits(text) ? Json::parse(text, nullptr, /*allow_exceptions=*/false) : Json();
  make_printable(parsed);
  return parsed.is_object() ? std::move(parsed) : Json();
}

std::string encode_message(const char* key, Json value) {
  Json message{{"protocol", kProtocolVersion}};
  message[key] = std::move(value);
  // By default one string that is not UTF-8 would throw, and end the process.
  return message.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n';
}

std::string error_reply(std::string_view why) { return encode_message("error", printable(why)); }

std::int64_t milliseconds(Duration duration) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(duration).count();
}

Json describe(const ConnectionStatus& connection) {
  Json json{{"conn", connection.id}, {"state", to_string(connection.state)}};
  json.update(describe_negotiated(connection));
  json["in_flight"] = connection.in_flight;
  Json& waits = json["waits"] = Json::array();
  for (const WaitStatus& wait : connection.waits) {
    waits.push_back({{"name", wait.name}, {"waiting", wait.waiting}, {"total", wait.total}});
  }
  return json;
}

Json describe_with_history(const ConnectionStatus& connection) {
  Json json = describe(connection);
  json["reconnects"] = connection.reconnects;
  if (!connection.last_error.empty()) {
    json["last_error"] = printable(connection.last_error);
  }
  if (connection.outage) {
    json["outage_ms"] = milliseconds(*connection.outage);
  }
  if (connection.next_attempt) {
    json["next_attempt_ms"] = milliseconds(*connection.next_attempt);
  }
  return json;
}

Json describe(const ListenerStatus& listener) {
  Json json{{"url", printable(listener.url.to_string())}, {"listening", listener.listening}};
  if (!listener.listening) {
    json["problem"] = printable(listener.problem);
  }
  return json;
}

void describe_exports(const DaemonControls& controls, Json& daemon) {
  constexpr std::size_t kMaxListed = 256;
  const auto troubled =
      controls.troubled_exports ? controls.troubled_exports() : std::vector<ExportTrouble>();
  daemon["exports_waiting"] = std::ranges::count(troubled, false, &ExportTrouble::is_served);
  Json& listed = daemon["export_trouble"] = Json::array();
  for (const ExportTrouble& one :
       std::span(troubled).first(std::min(troubled.size(), kMaxListed))) {
    listed.push_back(
        {{"export", printable(one.path)},
         {"served", one.is_served},
         {"errors", {{"no_space", one.no_space}, {"quota", one.quota}, {"io", one.io}}}});
  }
}

/// For a ServerStatus or a ClientStatus.
Json describe_process(const auto& status, const LogHistory* history) {
  const MemoryStatus& memory = status.memory;
  return {{"pid", ::getpid()},
          {"version", RPCRDMA_VERSION},
          {"uptime_ms", milliseconds(std::chrono::steady_clock::now() - kStarted)},
          {"memory",
           {{"registered_bytes", memory.registered},
            {"in_use_bytes", memory.in_use},
            {"in_place", memory.in_place}}},
          {"calls", status.calls},
          {"operations", describe_operations(status.procedures)},
          {"log_records", history != nullptr ? history->counts() : Json::array()}};
}

Json describe_mount(const MountEntry& mount, const MountControls& controls) {
  const ClientStatus status = controls.status();
  Json json = describe_process(status, controls.history.get());
  json["mountpoint"] = printable(mount.mount_point);
  json["source"] = printable(mount.source);
  json["options"] = printable(controls.options);
  json["nfs_version"] = controls.version;
  json["locks"] = controls.locks;
  json["unmounted"] = controls.unmounted && controls.unmounted();
  if (const std::string problem = controls.export_problem ? controls.export_problem() : "";
      !problem.empty()) {
    json["export_problem"] = problem;
  }
  if (controls.server_busy && controls.server_busy()) {
    json["server_busy"] = true;
  }
  if (controls.program) {
    const MountProgram program = controls.program();
    json["keeper_pid"] = program.keeper;
    json["program"] = printable(program.path);
    json["outdated"] = program.is_outdated;
    json["upgrading"] = program.is_upgrading;
    if (!program.upgrade_failure.empty()) {
      json["upgrade_problem"] = printable(program.upgrade_failure);
    }
  }
  json["replayed"] = status.replayed;
  json["waiting"] = status.waiting;
  json["on_fallback"] = status.on_fallback;
  json["fallbacks"] = status.fallbacks;
  json["unwritten_bytes"] = controls.unwritten_bytes();
  const MountDelegations delegations =
      controls.delegations ? controls.delegations() : MountDelegations();
  json["delegations"] = delegations.held;
  json["delegations_granted"] = delegations.granted;
  json["delegations_recalled"] = delegations.recalled;
  json["connections"] = Json::array();
  for (const ConnectionStatus& connection : status.connections) {
    Json path = describe_with_history(connection);
    if (status.connections.size() > 1) {
      path["use"] = to_string(connection.use);
      path["answered"] = connection.answered;
    }
    json["connections"].push_back(std::move(path));
  }
  return json;
}

Json split_to_json(std::istream&& text, char separator) {
  Json pieces = Json::array();
  for (std::string piece; std::getline(text, piece, separator);) {
    pieces.push_back(printable(piece));
  }
  return pieces;
}

/// The commands that the daemon and mounts share. They change nothing, but their answers are
/// private.
bool is_private_query(std::string_view command) {
  return command == "logs" || command == "outages" || command == "settings";
}

std::string answer_private_query(std::string_view command, std::string_view request,
                                 LogHistory* history, const std::string& settings) {
  if (command == "settings") {
    return encode_message(
        "result", {{"command_line", split_to_json(std::ifstream("/proc/self/cmdline"), '\0')},
                   {"settings", split_to_json(std::istringstream(settings), '\n')},
                   {"limits", split_to_json(std::ifstream("/proc/self/limits"), '\n')}});
  }
  if (history == nullptr) {
    return error_reply("it keeps no history of its log");
  }
  if (command == "outages") {
    return encode_message("result", {{"outages", history->outages()}});
  }
  const Json from = parse_object(request)["from"];
  return encode_message("result",
                        history->page(from.is_number_unsigned() ? from.get<std::uint64_t>() : 0));
}

Result<std::string> decode_request(std::string_view text) {
  Json request = parse_object(text);
  if (!request["command"].is_string() || !request["protocol"].is_number()) {
    return invalid_argument("that is no control request; use rpcrdmactl");
  }
  if (request["protocol"] != kProtocolVersion) {
    return invalid_argument(fmt::format("it speaks control protocol {}; use rpcrdmactl {}",
                                        kProtocolVersion, RPCRDMA_VERSION));
  }
  return request["command"].get<std::string>();
}

std::string unknown_command(std::string_view program, std::string_view command) {
  return error_reply(fmt::format("{} {} has no command '{}'", program, RPCRDMA_VERSION, command));
}

}  // namespace

Json describe_negotiated(const ConnectionStatus& connection) {
  Json json{{"transport", to_string(connection.transport)}};
  if (connection.peer.family() != AddressFamily::any) {
    json["peer"] = printable(connection.peer.to_string());
  }
  if (connection.state != ConnectionState::connected) {
    return json;
  }
  json["local"] = printable(connection.local.to_string());
  json["slots"] = connection.slots;
  if (connection.transport != Transport::tcp) {
    json["device"] = printable(connection.device);
    json["memreg"] = connection.memreg;
    json["ird"] = connection.read_depth;
    json["inline"] = connection.inline_size;
  }
  if (!connection.link.empty()) {
    json["link"] = connection.link;
  }
  if (!connection.gid.empty()) {
    json["gid"] = connection.gid;
  }
  return json;
}

Json describe_daemon(const DaemonControls& controls) {
  const ServerStatus status = controls.status();
  Json json = describe_process(status, controls.history.get());
  json["duplicates"] = status.duplicates;
  json["threads"] = status.threads;
  describe_exports(controls, json);
  json["listeners"] = Json::array();
  for (const ListenerStatus& listener : status.listeners) {
    Json& described = json["listeners"].emplace_back(describe(listener));
    if (!listener.listening && controls.is_optional && controls.is_optional(listener.url)) {
      described["optional"] = true;
    }
  }
  json["connections"] = Json::array();
  for (const ConnectionStatus& connection : status.connections) {
    json["connections"].emplace_back(describe(connection))["thread"] = connection.thread;
  }
  return json;
}

void answer(const DaemonControls& controls, std::string_view request, Privilege privilege,
            OnReply reply) {
  const Result<std::string> command = decode_request(request);
  if (!command) {
    return reply(error_reply(command.error().message));
  }
  if (*command == "status") {
    Json status = describe_daemon(controls);
    if (controls.state_report) {
      status["nfs4"] = describe_state(controls.state_report(), privilege);
    }
    return reply(encode_message("result", std::move(status)));
  }
  const auto* const action = std::ranges::find(kExportsCommands, *command);
  if (!is_private_query(*command) && (action == kExportsCommands.end() || !controls.exports)) {
    return reply(unknown_command("rpcrdmad", *command));
  }
  if (privilege != Privilege::full) {
    return reply(error_reply("only root and the user who runs it may do that; use sudo"));
  }
  if (is_private_query(*command)) {
    return reply(
        answer_private_query(*command, request, controls.history.get(), controls.settings));
  }
  const Json fields = parse_object(request);
  controls.exports(
      {static_cast<ExportsQuery::Action>(action - kExportsCommands.begin()),
       text_at(fields, "client"), text_at(fields, "path")},
      [send = std::move(reply)](const Result<Json>& result) {
        send(result ? encode_message("result", *result) : error_reply(result.error().message));
      });
}

std::string answer(const MountEntry& mount, const MountControls& controls, std::string_view request,
                   Privilege privilege) {
  const Result<std::string> command = decode_request(request);
  if (!command) {
    return error_reply(command.error().message);
  }
  if (*command == "status") {
    return encode_message("result", describe_mount(mount, controls));
  }
  const bool upgrades = *command == "upgrade" && controls.upgrade;
  if (!is_private_query(*command) && *command != "reconnect" && !upgrades) {
    return unknown_command("mount.rpcrdma", *command);
  }
  if (privilege != Privilege::full) {
    return error_reply("only root and the user who mounted it may do that; use sudo");
  }
  if (is_private_query(*command)) {
    return answer_private_query(*command, request, controls.history.get(), controls.options);
  }
  if (upgrades) {
    controls.upgrade();
    return encode_message("result", {{"pid", ::getpid()}});
  }
  controls.reconnect();
  return encode_message("result", Json::object());
}

std::string encode_request(std::string_view command) { return encode_message("command", command); }

std::string encode_request(const ExportsQuery& query) {
  const Json request{{"protocol", kProtocolVersion},
                     {"command", kExportsCommands.at(static_cast<std::size_t>(query.action))},
                     {"client", printable(query.client)},
                     {"path", printable(query.path)}};
  return request.dump() + '\n';
}

std::string encode_request(LogsQuery query) {
  const Json request{{"protocol", kProtocolVersion}, {"command", "logs"}, {"from", query.from}};
  return request.dump() + '\n';
}

Result<Json> decode_reply(std::string_view reply) {
  Json message = parse_object(reply);
  if (message["error"].is_string()) {
    return Error{ErrorCode::denied, EPERM, message["error"].get<std::string>()};
  }
  if (message["protocol"] != kProtocolVersion || !message["result"].is_object()) {
    return Error{ErrorCode::bad_reply, EPROTO,
                 "its answer is not in rpcrdmactl's protocol; check the socket's path"};
  }
  return std::move(message["result"]);
}

}  // namespace rpcrdma::control
