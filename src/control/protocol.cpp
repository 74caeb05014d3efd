#include "control/protocol.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::control {
namespace {

/// Copying and printing JSON recurse, so nothing deeper is accepted from a peer.
constexpr int kMaxDepth = 16;

/// In the order of ExportsQuery::Action.
constexpr std::array<std::string_view, 3> kExportsCommands{"exports", "reload", "explain"};

/// Null unless `text` is a JSON object. Strings and keys are made printable as they are read.
Json parse_object(std::string_view text) {
  bool too_deep = false;
  const auto vet = [&too_deep](int depth, Json::parse_event_t, Json& parsed) {
    too_deep = too_deep || depth > kMaxDepth;
    if (parsed.is_string()) {
      parsed = printable(parsed.get_ref<const std::string&>());
    }
    return !too_deep;
  };
  Json parsed = Json::parse(text, vet, /*allow_exceptions=*/false);
  return parsed.is_object() && !too_deep ? std::move(parsed) : Json();
}

std::string envelope(const char* key, Json value) {
  Json message{{"protocol", kProtocolVersion}};
  message[key] = std::move(value);
  return message.dump() + '\n';
}

std::string refusal(std::string_view why) { return envelope("error", printable(why)); }

std::int64_t milliseconds(Duration duration) {
  return std::chrono::duration_cast<std::chrono::milliseconds>(duration).count();
}

Json describe(const ConnectionStatus& connection) {
  Json json{{"conn", connection.id}, {"state", to_string(connection.state)}};
  json.update(describe_link(connection));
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

Json describe_process(std::uint64_t calls, const MemoryStatus& memory) {
  return {{"pid", ::getpid()},
          {"version", RPCRDMA_VERSION},
          {"memory", {{"registered_bytes", memory.registered}, {"in_use_bytes", memory.in_use}}},
          {"calls", calls}};
}

Json describe(const DaemonControls& controls) {
  const ServerStatus status = controls.status();
  Json json = describe_process(status.calls, status.memory);
  json["duplicates"] = status.duplicates;
  json["listeners"] = Json::array();
  for (const ListenerStatus& listener : status.listeners) {
    Json& described = json["listeners"].emplace_back(describe(listener));
    if (!listener.listening && controls.is_optional && controls.is_optional(listener.url)) {
      described["optional"] = true;
    }
  }
  json["connections"] = Json::array();
  for (const ConnectionStatus& connection : status.connections) {
    json["connections"].push_back(describe(connection));
  }
  return json;
}

Json describe(const ClientStatus& status) {
  Json json = describe_process(status.calls, status.memory);
  json["replayed"] = status.replayed;
  json["waiting"] = status.waiting;
  json["connections"] = Json::array();
  for (const ConnectionStatus& connection : status.connections) {
    json["connections"].push_back(describe_with_history(connection));
  }
  return json;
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
  return refusal(fmt::format("{} {} has no command '{}'", program, RPCRDMA_VERSION, command));
}

}  // namespace

Json describe_link(const ConnectionStatus& connection) {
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
  return json;
}

void answer(const DaemonControls& controls, std::string_view request, Rights rights,
            OnReply reply) {
  const Result<std::string> command = decode_request(request);
  if (!command) {
    return reply(refusal(command.error().message));
  }
  if (*command == "status") {
    return reply(envelope("result", describe(controls)));
  }
  const auto* const action = std::ranges::find(kExportsCommands, *command);
  if (action == kExportsCommands.end() || !controls.exports) {
    return reply(unknown_command("rpcrdmad", *command));
  }
  if (rights != Rights::change) {
    return reply(refusal("only root and the user who runs it may do that; use sudo"));
  }
  Json fields = parse_object(request);
  const auto text = [&](const char* key) {
    return fields[key].is_string() ? fields[key].get<std::string>() : "";
  };
  controls.exports({static_cast<ExportsQuery::Action>(action - kExportsCommands.begin()),
                    text("client"), text("path")},
                   [send = std::move(reply)](const Result<Json>& result) {
                     send(result ? envelope("result", *result) : refusal(result.error().message));
                   });
}

std::string answer(const MountControls& controls, std::string_view request, Rights rights) {
  const Result<std::string> command = decode_request(request);
  if (!command) {
    return refusal(command.error().message);
  }
  if (*command == "status") {
    Json status = describe(controls.status());
    status["unwritten_bytes"] = controls.unwritten_bytes();
    return envelope("result", std::move(status));
  }
  if (*command != "reconnect") {
    return unknown_command("mount.rpcrdma", *command);
  }
  if (rights != Rights::change) {
    return refusal("only root and the user who mounted it may do that; use sudo");
  }
  controls.reconnect();
  return envelope("result", Json::object());
}

std::string encode_request(std::string_view command) { return envelope("command", command); }

std::string encode_request(const ExportsQuery& query) {
  const Json request{{"protocol", kProtocolVersion},
                     {"command", kExportsCommands.at(static_cast<std::size_t>(query.action))},
                     {"client", printable(query.client)},
                     {"path", printable(query.path)}};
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
