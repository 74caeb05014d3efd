#include "diagnosis/reach.hpp"

#include <fmt/core.h>

#include <chrono>

#include "nfs/v3.hpp"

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
      split == std::string::npos ? "see docs/troubleshooting.md" : error.message.substr(split + 2),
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
  return url.transport == Transport::softrdma && session.beside(Transport::tcp, url.port).connect();
}

Finding explain_silence(const Session& session, const Error& error) {
  Finding finding = in_library_words("silent_path", error);
  if (kernel_answers(session)) {
    return failure("frozen_server",
                   fmt::format("the machine at {} answers, but its server does not finish the "
                               "handshake: it is frozen or overloaded",
                               session.name()),
                   kThawAdvice, error.number);
  }
  finding.remedy = session.url().transport == Transport::rdma
                       ? "check that the server is up and has an RDMA device of the same kind on "
                         "that address, and that no firewall drops RoCE's UDP port 4791"
                       : fmt::format(
                             "check that the server is up, and that no firewall drops TCP "
                             "port {}",
                             session.url().port);
  return finding;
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
    return failure(
        "nothing_listening",
        fmt::format("nothing listens at {}: connection refused", session.name()),
        "start the server, or correct the port and transport; `rpcrdmactl status` there lists its "
        "listeners, and /proc/fs/nfsd/portlist those of the kernel's server",
        error.number);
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
    return failure(
        "frozen_server",
        fmt::format("{} is connected but {}: it is frozen or overloaded", server, error.message),
        kThawAdvice, error.number);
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
