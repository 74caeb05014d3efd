// What the control layer reads: requests on a control socket and on the metrics port, and the
// replies and mount table that rpcrdmactl gets. The status that is asked for holds a peer's text.

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <nlohmann/json.hpp>

#include "admin/control/control_socket.hpp"
#include "admin/control/protocol.hpp"
#include "admin/control/socket_location.hpp"
#include "admin/log/log_history.hpp"
#include "admin/metrics/metrics.hpp"
#include "admin/metrics/metrics_endpoint.hpp"
#include "fuzz/rig/fuzz.hpp"

namespace rpcrdma::fuzz {
namespace {

using namespace control;

enum class InputKind : std::uint8_t { daemon, mount, socket, http, reply, mount_table, kCount };

constexpr const char* kSocketPath = "/run/control.sock";

/// A daemon and a mount, with `text` wherever a peer or a user could have put it.
class FakeProcesses {
 public:
  explicit FakeProcesses(std::string_view text) : text_(text) {
    history_->write({LogLevel::warn, "closed", text_, {{"peer", text_}, {"outage", text_}}});
  }

  DaemonControls daemon() {
    return {.status =
                [this] {
                  return ServerStatus{.listeners = {{{.host = text_}, false, text_}},
                                      .connections = {connection()},
                                      .procedures = {{100003, 3, 6, 1}}};
                },
            .exports =
                [this](const ExportsQuery& query, const OnResult& reply) {
                  was_commanded = true;
                  reply(Error{.message = text_ + query.client + query.path});
                },
            .history = history_,
            .settings = text_,
            .state_report =
                [this] {
                  return StateReport{.clients = {{.name = text_, .host = text_}},
                                     .opens = {{.file = {.name = text_}}},
                                     .locks = {{.file = {.name = text_}}}};
                }};
  }

  MountControls mount() {
    return {.status = [this] { return ClientStatus{.connections = {connection(), {}}}; },
            .reconnect = [this] { was_commanded = true; },
            .unwritten_bytes = [] { return std::size_t{1}; },
            .options = text_,
            .history = history_};
  }

  bool was_commanded = false;

 private:
  ConnectionStatus connection() const {
    return {.state = ConnectionState::connected,
            .device = text_,
            .waits = {{"buffer", 1, 2}},
            .last_error = text_,
            .outage = Duration(1)};
  }

  std::string text_;
  std::shared_ptr<LogHistory> history_ = std::make_shared<LogHistory>();
};

/// Real sockets, which last from one input to the next.
class Sockets {
 public:
  std::string ask_daemon(std::string_view request) {
    const sockaddr_un address = *unix_address(kSocketPath);
    return exchange(reinterpret_cast<const sockaddr&>(address), sizeof address, request);
  }

  std::string ask_metrics(std::string_view request) {
    sockaddr_storage address{};
    const socklen_t size = metrics_->address().to_sockaddr(address);
    return exchange(reinterpret_cast<const sockaddr&>(address), size, request);
  }

 private:
  /// Shuts down its sending side at once, so that an unterminated request ends without a timeout.
  std::string exchange(const sockaddr& address, socklen_t size, std::string_view request) {
    const UniqueFd socket(::socket(address.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    require(::connect(socket.get(), &address, size) == 0, "it still listens");
    ::send(socket.get(), request.data(), request.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    ::shutdown(socket.get(), SHUT_WR);
    std::string reply;
    const auto watch = loop_->watch(socket.get(), {.readable = true}, [&](Readiness) {
      std::array<char, 4096> bytes{};
      if (const ssize_t count = ::recv(socket.get(), bytes.data(), bytes.size(), 0); count > 0) {
        reply.append(bytes.data(), static_cast<std::size_t>(count));
      } else {
        loop_->stop();
      }
    });
    loop_->run();
    return reply;
  }

  std::unique_ptr<EventLoop> loop_ = *EventLoop::create();
  FakeProcesses processes_{"text"};
  std::unique_ptr<ControlSocket> control_ =
      *open_daemon_socket(*loop_, kSocketPath, processes_.daemon());
  std::unique_ptr<MetricsEndpoint> metrics_ =
      *open_metrics(*loop_, *Address::parse("127.0.0.1", 0), [] { return std::string("up 1\n"); });
};

void require_printable_throughout(const Json& json) {
  if (json.is_string()) {
    require_printable(json.get_ref<const std::string&>());
  } else if (json.is_structured()) {
    for (const auto& [key, value] : json.items()) {
      require_printable(key);
      require_printable_throughout(value);
    }
  }
}

void check_metrics(std::string_view text) {
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find('\n'));
    require(line.size() < text.size() && (line.starts_with("# ") || line.starts_with("rpcrdma_")),
            "no text makes a line of its own in the metrics");
    require_printable(line);
    text.remove_prefix(line.size() + 1);
  }
}

Result<Json> read_reply(std::string_view reply) {
  Result<Json> result = decode_reply(reply);
  if (result) {
    require_printable_throughout(*result);
    check_metrics(render_metrics(*result, Json::array({*result})));
  } else {
    require_printable(result.error().message);
  }
  return result;
}

void check_answer(const std::string& reply, Privilege privilege, bool was_commanded) {
  require(reply.ends_with('\n'), "every request is answered");
  require_printable(reply.substr(0, reply.size() - 1));
  const Result<Json> result = read_reply(reply);
  require(result || result.error().code == ErrorCode::denied, "the answer is in our protocol");
  require(privilege == Privilege::full || (!was_commanded && (!result || result->contains("pid"))),
          "other users get the status and nothing else");
}

void check_http(std::string_view request, std::string_view reply) {
  const std::size_t end = reply.find("\r\n\r\n");
  require(reply.empty() || (reply.starts_with("HTTP/1.1 ") && end != std::string_view::npos),
          "the reply is HTTP");
  require(!reply.starts_with("HTTP/1.1 200") || request.starts_with("GET /metrics") ||
              request.starts_with("HEAD /metrics"),
          "only the metrics are served");
}

}  // namespace

std::vector<Seed> make_seeds() {
  std::vector<Seed> seeds;
  const auto add = [&seeds](InputKind kind, std::string_view text) {
    seeds.emplace_back().u8(std::uint8_t(kind)).flag(true).text("a\"\n\xff").bytes(bytes_of(text));
  };
  for (const std::string& request :
       {encode_request("status"), encode_request("outages"), encode_request("settings"),
        encode_request("reconnect"), encode_request(LogsQuery{1}),
        encode_request(ExportsQuery{ExportsQuery::Action::explain, "192.0.2.1", "/srv"})}) {
    for (const InputKind kind : {InputKind::daemon, InputKind::mount, InputKind::socket}) {
      add(kind, request);
    }
  }
  FakeProcesses processes("text");
  add(InputKind::reply,
      answer({}, processes.mount(), encode_request("status"), Privilege::status_only));
  answer(processes.daemon(), encode_request("status"), Privilege::status_only,
         [&](const std::string& reply) { add(InputKind::reply, reply); });
  add(InputKind::reply, R"({"protocol":1,"result":{"k\u001b":["\u202e",-1e9,null]},"error":0})");
  add(InputKind::http, "GET /metrics?a HTTP/1.1\r\nHost: a\r\n\r\n");
  add(InputKind::http, "HEAD / HTTP/1.0\r\n\r\n");
  add(InputKind::mount_table,
      "1 2 0:53 / /a\\040b rw shared:1 - fuse.rpcrdma nas:/ rw,user_id=7\n");
  return seeds;
}

void run(Input input) {
  static Sockets sockets;
  const auto kind = InputKind(input.u8() % std::uint8_t(InputKind::kCount));
  const Privilege privilege = input.flag() ? Privilege::full : Privilege::status_only;
  const std::string name(input.text());
  const std::string_view text = text_of(input.rest());
  if (kind == InputKind::daemon || kind == InputKind::mount) {
    FakeProcesses processes(name);
    std::string reply;
    if (kind == InputKind::daemon) {
      answer(processes.daemon(), text, privilege,
             [&](const std::string& given) { reply += given; });
    } else {
      reply = answer({name, name}, processes.mount(), text, privilege);
    }
    check_answer(reply, privilege, processes.was_commanded);
  } else if (kind == InputKind::socket) {
    const std::string reply = sockets.ask_daemon(text);
    require(reply.empty() || read_reply(reply) || decode_reply(reply).error().number == EPERM,
            "the answer on a socket is in our protocol");
  } else if (kind == InputKind::http) {
    check_http(text, sockets.ask_metrics(text));
  } else if (kind == InputKind::reply) {
    (void)read_reply(text);
  } else {
    require(parse_mount_table(text).empty() || text.find(" fuse.rpcrdma ") != std::string::npos,
            "only our own mounts are listed");
  }
}

}  // namespace rpcrdma::fuzz
