#include "admin/doctor/connect_checks.hpp"

#include <fmt/core.h>

#include <chrono>
#include <future>

#include "admin/doctor/host_checks.hpp"
#include "nfs/v3/procedures.hpp"
#include "support/executor.hpp"

namespace rpcrdma::diagnosis {
namespace {

/// The discard service's. Nothing listens there on RDMA.
constexpr std::uint16_t kUnusedPort = 9;

constexpr const char* kThawAdvice =
    "look at the server's process with `rpcrdmactl status` and `ps -o stat,wchan` there; continue "
    "or restart it";

/// The library's errors read "cause; remedy".
Finding in_library_words(std::string_view cause, const Error& error) {
  const std::size_t split = error.message.find("; ");
  return failure(
      cause, error.message.substr(0, split),
      split == std::string::npos ? "see docs/troubleshoot.md" : error.message.substr(split + 2),
      error.number);
}

/// `softrdma` and `tcp` both begin as TCP, so either connects to a port of the other.
std::optional<Finding> find_wrong_transport(const Session& session) {
  const Url& url = session.url();
  if (url.transport == Transport::rdma) {
    return std::nullopt;
  }
  const Transport other = url.transport == Transport::tcp ? Transport::softrdma : Transport::tcp;
  Session attempt = session.beside(other, url.port);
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
bool kernel_answers(const Session& session) {
  const Url& url = session.url();
  if (url.transport == Transport::rdma) {
    const Result<void> outcome = session.beside(Transport::rdma, kUnusedPort).connect();
    return outcome || outcome.error().number == ECONNREFUSED;
  }
  return bool(session.beside(Transport::tcp, url.port).connect());
}

Finding blame_path(const Session& session, std::string detail) {
  const Url& url = session.url();
  return failure(
      "silent_path", std::move(detail),
      url.transport == Transport::rdma
          ? "check that the server is up and has an RDMA device of the same kind on "
            "that address, and that no firewall drops RoCE's UDP port 4791"
          : fmt::format("check that the server is up, and that no firewall drops TCP port {}",
                        url.port),
      ETIMEDOUT);
}

Finding blame_absence(const Session& session) {
  return failure(
      "nothing_listening", fmt::format("nothing listens at {}: connection refused", session.name()),
      "start the server, or correct the port and transport; `rpcrdmactl status` there lists its "
      "listeners, and /proc/fs/nfsd/portlist those of the kernel's server",
      ECONNREFUSED);
}

/// Of a connection that was never made.
Finding explain_silence(const Session& session, const Error& error) {
  const auto route = find_route_within(session.driver(), session.url(), session.patience());
  if (!route && route.error().problem == RouteProblem::name_lookup) {
    Finding finding = check_route(route, session.url().transport, {});
    finding.number = error.number;
    return finding;
  }
  if (session.url().transport != Transport::tcp && kernel_answers(session)) {
    return failure("frozen_server",
                   fmt::format("the machine at {} answers, but its server does not finish the "
                               "handshake: it is frozen or overloaded",
                               session.name()),
                   kThawAdvice, error.number);
  }
  return blame_path(session, error.message.substr(0, error.message.find("; ")));
}

/// Of a call whose connection seemed to hold. A cut path takes some seconds to show, so it may show
/// only while we look.
Finding explain_no_reply(const Session& session, const Error& error) {
  if (!kernel_answers(session) || session.evidence().reason == "timeout") {
    return blame_path(session, fmt::format("{} has fallen silent, and so has its machine: {}",
                                           session.name(), error.message));
  }
  return failure("frozen_server",
                 fmt::format("{} is connected but {}: it is frozen or overloaded", session.name(),
                             error.message),
                 kThawAdvice, error.number);
}

Finding explain_connect(const Session& session, const Error& error) {
  const std::string reason = session.evidence().reason;
  if (error.code == ErrorCode::cancelled) {
    return failure("interrupted", error.message, "", error.number);
  }
  if (error.code == ErrorCode::no_device) {
    return in_library_words("no_device", error);
  }
  for (const char* same_word : {"name_lookup", "no_route", "local_error", "registration"}) {
    if (reason == same_word) {
      return in_library_words(same_word, error);
    }
  }
  if (reason == "refused") {
    return blame_absence(session);
  }
  if (error.number == ETIMEDOUT) {
    return explain_silence(session, error);
  }
  if (auto wrong = find_wrong_transport(session)) {
    return *wrong;
  }
  Finding finding = in_library_words(reason == "rejected" ? "rejected" : "connect_failed", error);
  if (reason == "rejected") {
    finding.remedy =
        "the server's log says why; the usual causes are its locked-memory limit and its limit on "
        "connections";
  }
  return finding;
}

}  // namespace

Result<Route, NoRoute> find_route_within(Driver& driver, const Url& url, Duration patience) {
  constexpr auto kLookPeriod = std::chrono::milliseconds(20);
  // Nothing can cancel getaddrinfo(), so its thread may be left behind.
  std::packaged_task<Result<Route, NoRoute>()> search([url] { return find_route(url); });
  auto found = search.get_future();
  if (const auto started = run_in_background("name-lookup", std::move(search)); !started) {
    return NoRoute{RouteProblem::name_lookup, started.error().message};
  }
  const bool needs_lookup = !Address::parse(url.host, 0);
  const TimePoint deadline = std::chrono::steady_clock::now() + patience;
  while (needs_lookup && found.wait_for(kLookPeriod) != std::future_status::ready) {
    if (!driver.sleep({}) || std::chrono::steady_clock::now() >= deadline) {
      return NoRoute{RouteProblem::name_lookup,
                     fmt::format("cannot resolve {}: no answer from the name service for {}",
                                 url.host, in_seconds(patience))};
    }
  }
  return found.get();
}

Finding check_connect(Session& session) {
  if (const Result<void> connected = session.connect(); !connected) {
    return explain_connect(session, connected.error());
  }
  const ConnectionStatus link = session.link();
  std::string detail = fmt::format("{} from {}", link.peer.to_string(), link.local.to_string());
  if (link.transport != Transport::tcp) {
    detail += fmt::format(" on {}, memreg {}, ird {}, inline {}", link.device, link.memreg,
                          link.read_depth, link.inline_size);
  }
  if (const std::string fallback = session.evidence().fallback; !fallback.empty()) {
    return warning("memreg_fallback", detail + "; " + fallback,
                   "mounts work this way too; a newer driver or firmware may mend the device");
  }
  return passed(std::move(detail));
}

Finding check_rpc(Session& session) {
  const TimePoint sent = std::chrono::steady_clock::now();
  if (const auto answered = session.ask<nfs::v3::Null>({}); !answered) {
    return explain_call(session, answered.error());
  }
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - sent;
  return passed(fmt::format("NFS version 3 answers in {:.3f} ms", took.count()));
}

Finding explain_call(Session& session, const Error& error) {
  const std::string server = session.name();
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
  const Evidence evidence = session.evidence();
  if (evidence.reason.empty() && error.code == ErrorCode::timed_out) {
    return explain_no_reply(session, error);
  }
  if (evidence.reason == "refused") {
    return blame_absence(session);
  }
  if (evidence.reason == "timeout" && !kernel_answers(session)) {
    return blame_path(
        session, "lost the connection: " + evidence.message.substr(0, evidence.message.find("; ")));
  }
  if (evidence.reason.empty()) {
    return failure("rpc_failed", fmt::format("{}: {}", server, error.message),
                   "check the port, and the server's log", error.number);
  }
  if (auto wrong = find_wrong_transport(session)) {
    return *wrong;
  }
  return failure("connection_lost", "lost the connection: " + evidence.message,
                 "check that this is an NFS server's port, and then its log and the link",
                 error.number);
}

}  // namespace rpcrdma::diagnosis
