#include "admin/doctor/connect_checks.hpp"

#include <fmt/core.h>

#include <chrono>
#include <future>

#include "nfs/v3/procedures.hpp"
#include "support/executor.hpp"

namespace rpcrdma::diagnosis {
namespace {

/// The port of the discard service, on which nothing listens over RDMA.
constexpr std::uint16_t kUnusedPort = 9;

constexpr const char* kFrozenServerRemedy =
    "look at the server's process with `rpcrdmactl status` and `ps -o stat,wchan` there; continue "
    "or restart it";

/// The library's errors read "cause; remedy".
Finding failure_from_error(std::string_view cause, const Error& error) {
  const std::size_t split = error.message.find("; ");
  return failure(
      cause, error.message.substr(0, split),
      split == std::string::npos ? "see docs/troubleshoot.md" : error.message.substr(split + 2),
      error.number);
}

/// `softrdma` and `tcp` both begin as TCP, so each can connect to a port that speaks the other.
std::optional<Finding> find_wrong_transport(const SyncClient& client) {
  const Url& url = client.url();
  if (url.transport == Transport::rdma) {
    return std::nullopt;
  }
  const Transport other = url.transport == Transport::tcp ? Transport::softrdma : Transport::tcp;
  SyncClient attempt = client.to_same_host(other, url.port);
  if (!attempt.connect() || !attempt.ask<nfs::v3::Null>({})) {
    return std::nullopt;
  }
  return failure("wrong_transport",
                 fmt::format("port {} of {} speaks {}, not {}", url.port, url.host,
                             to_string(other), to_string(url.transport)),
                 fmt::format("use {}, or the port of the server's {} listener", attempt.name(),
                             to_string(url.transport)),
                 EPROTO);
}

/// Whether the server's kernel answers where its process does not. On a socket the kernel accepts
/// the connection by itself. On RDMA only the process can, but the kernel rejects an unused port.
bool kernel_answers(const SyncClient& client) {
  const Url& url = client.url();
  if (url.transport == Transport::rdma) {
    const Result<void> result = client.to_same_host(Transport::rdma, kUnusedPort).connect();
    return result || result.error().number == ECONNREFUSED;
  }
  return bool(client.to_same_host(Transport::tcp, url.port).connect());
}

Finding silent_path_failure(const SyncClient& client, std::string detail) {
  const Url& url = client.url();
  return failure(
      "silent_path", std::move(detail),
      url.transport == Transport::rdma
          ? "check the link, that the server is up and has an RDMA device of the same kind on "
            "that address, and that no firewall drops RoCE's UDP port 4791"
          : fmt::format(
                "check the link, that the server is up, and that no firewall drops TCP port {}",
                url.port),
      ETIMEDOUT);
}

Finding no_listener_failure(const SyncClient& client) {
  return failure(
      "nothing_listening", fmt::format("nothing listens at {}: connection refused", client.name()),
      "start the server, or correct the port and transport; `rpcrdmactl status` there lists its "
      "listeners, and /proc/fs/nfsd/portlist those of the kernel's server",
      ECONNREFUSED);
}

/// Explains a connection attempt that timed out.
Finding explain_connect_timeout(const SyncClient& client, const Error& error) {
  const auto route = find_route_within(client.runner(), client.url(), client.timeout());
  if (!route && route.error().cause == "name_lookup") {
    Finding finding = route.error();
    finding.number = error.number;
    return finding;
  }
  if (client.url().transport != Transport::tcp && kernel_answers(client)) {
    return failure("frozen_server",
                   fmt::format("the machine at {} answers, but its server does not finish the "
                               "handshake: it is frozen or overloaded",
                               client.name()),
                   kFrozenServerRemedy, error.number);
  }
  return silent_path_failure(client, error.message.substr(0, error.message.find("; ")));
}

/// Explains a call that timed out while its connection seemed up. The transport takes some seconds
/// to detect a cut path, so it may report one only during kernel_answers().
Finding explain_no_reply(const SyncClient& client, const Error& error) {
  if (!kernel_answers(client) || client.events().reason == "timeout") {
    return silent_path_failure(
        client, fmt::format("{} has fallen silent, and so has its machine: {}", client.name(),
                            error.message));
  }
  return failure("frozen_server",
                 fmt::format("{} is connected but {}: it is frozen or overloaded", client.name(),
                             error.message),
                 kFrozenServerRemedy, error.number);
}

Finding explain_connect(const SyncClient& client, const Error& error) {
  const std::string reason = client.events().reason;
  if (error.code == ErrorCode::cancelled) {
    return failure("interrupted", error.message, "", error.number);
  }
  if (error.code == ErrorCode::no_device) {
    return failure_from_error("no_device", error);
  }
  for (const char* same_word : {"name_lookup", "no_route", "local_error", "registration"}) {
    if (reason == same_word) {
      return failure_from_error(same_word, error);
    }
  }
  if (reason == "refused") {
    return no_listener_failure(client);
  }
  if (error.number == ETIMEDOUT) {
    return explain_connect_timeout(client, error);
  }
  if (auto wrong = find_wrong_transport(client)) {
    return *wrong;
  }
  Finding finding = failure_from_error(reason == "rejected" ? "rejected" : "connect_failed", error);
  if (reason == "rejected") {
    finding.remedy =
        "the server's log says why; the usual causes are its locked-memory limit and its limit on "
        "connections";
  }
  return finding;
}

}  // namespace

Result<HostRoute, Finding> find_route_within(LoopRunner& runner, const Url& url, Duration timeout) {
  constexpr auto kPollPeriod = std::chrono::milliseconds(20);
  // Nothing can cancel getaddrinfo(), so its thread may be left behind.
  std::packaged_task<Result<HostRoute, Finding>()> search([url] { return find_route(url); });
  auto found = search.get_future();
  if (const auto started = run_in_background("name-lookup", std::move(search)); !started) {
    return name_lookup_failure(started.error().message);
  }
  const bool needs_lookup = !Address::parse(url.host, 0);
  const TimePoint deadline = std::chrono::steady_clock::now() + timeout;
  while (needs_lookup && found.wait_for(kPollPeriod) != std::future_status::ready) {
    if (!runner.sleep({}) || std::chrono::steady_clock::now() >= deadline) {
      return name_lookup_failure(
          fmt::format("cannot resolve {}: no answer from the name service for {}", url.host,
                      in_seconds(timeout)));
    }
  }
  return found.get();
}

Finding check_connect(SyncClient& client) {
  if (const Result<void> connected = client.connect(); !connected) {
    return explain_connect(client, connected.error());
  }
  const ConnectionStatus connection = client.connection();
  std::string detail =
      fmt::format("{} from {}", connection.peer.to_string(), connection.local.to_string());
  if (connection.transport != Transport::tcp) {
    detail += fmt::format(" on {}, memreg {}, ird {}, inline {}", connection.device,
                          connection.memreg, connection.read_depth, connection.inline_size);
  }
  detail += connection.link.empty() ? "" : ", " + connection.link;
  detail += connection.gid.empty() ? "" : ", GID " + connection.gid;
  if (const std::string fallback = client.events().fallback; !fallback.empty()) {
    return warning("memreg_fallback", detail + "; " + fallback,
                   "mounts work this way too; a newer driver or firmware may mend the device");
  }
  return passed(std::move(detail));
}

Finding check_rpc(SyncClient& client) {
  const TimePoint sent = std::chrono::steady_clock::now();
  if (const auto answered = client.ask<nfs::v3::Null>({}); !answered) {
    return explain_call(client, answered.error());
  }
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - sent;
  return passed(fmt::format("NFS version 3 answers in {:.3f} ms", took.count()));
}

Finding check_idle(SyncClient& client, Duration time) {
  for (;;) {
    const ConnectionEvents before = client.events();
    if (Finding open = check_rpc(client); open.failed()) {
      return open;
    }
    (void)client.runner().sleep(time);
    const ConnectionEvents after = client.events();
    if (after.closes == before.closes) {
      return passed("the connection stays open through " + in_seconds(time) + " without a call");
    }
    // The first refused probe costs a connection. The next one probes with NULL calls.
    if (after.probe_refused == before.probe_refused) {
      return failure("idle_drop", "the connection closed while it was idle: " + after.message,
                     "see the server's log, and run `rpcrdmactl doctor --card` at both ends",
                     ECONNRESET);
    }
  }
}

Finding explain_call(SyncClient& client, const Error& error) {
  const std::string server = client.name();
  switch (error.code) {
    case ErrorCode::cancelled:
      return failure("interrupted", error.message, "", error.number);
    case ErrorCode::program_unavailable:
      return failure("not_nfs", server + " speaks RPC but does not serve NFS", "check the port",
                     error.number);
    case ErrorCode::version_unavailable:
      return failure("no_nfs_v3", server + " serves NFS but not version 3", "enable that there",
                     error.number);
    case ErrorCode::denied:
      return failure("client_refused",
                     fmt::format("{} refuses this caller: {}", server, error.message),
                     "see the server's log", error.number);
    default:
      break;
  }
  const ConnectionEvents events = client.events();
  if (events.reason.empty() && error.code == ErrorCode::timed_out) {
    return explain_no_reply(client, error);
  }
  if (events.reason == "refused") {
    return no_listener_failure(client);
  }
  if (events.reason == "timeout" && !kernel_answers(client)) {
    return silent_path_failure(
        client, "lost the connection: " + events.message.substr(0, events.message.find("; ")));
  }
  if (events.reason.empty()) {
    return failure("rpc_failed", fmt::format("{}: {}", server, error.message),
                   "check the port, and the server's log", error.number);
  }
  if (auto wrong = find_wrong_transport(client)) {
    return *wrong;
  }
  return failure("connection_lost", "lost the connection: " + events.message,
                 "check that this is an NFS server's port, and then its log and the link",
                 error.number);
}

}  // namespace rpcrdma::diagnosis
