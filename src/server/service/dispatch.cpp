#include "server/service/dispatch.hpp"

#include <fmt/core.h>

#include <functional>

#include "nfs/v3/mount.hpp"

namespace rpcrdma::server {
namespace {

/// A call of a procedure, as enqueue() takes it.
struct QueuedCall {
  const Address& peer() const { return caller.peer; }
  WorkerPool::Share share() const { return share_of(request); }

  storage::Route route(const Backend& backend) const {
    XdrReader arguments(request.arguments());
    switch (steps.subject) {
      case Subject::handle:
        return backend.store->route(caller, arguments.get_opaque(storage::kMaxHandleSize));
      case Subject::path:
        return backend.store->route_mount(caller, arguments.get_string(nfs::mount3::kMaxPath));
      case Subject::none:
        break;
    }
    return {};
  }

  bool run_at_once(Backend& backend) {
    return steps.run_at_once &&
           (!backend.local_peers || backend.local_peers->has_admitted(request)) &&
           steps.run_at_once({*backend.store, caller, request, room});
  }

  void perform(Backend& backend) {
    if (backend.local_peers) {
      if (const auto verdict = backend.local_peers->check(request); !verdict) {
        return steps.turn_away(request, verdict.error());
      }
    }
    steps.run({*backend.store, caller, request, room});
  }

  void tell_to_retry() { steps.turn_away(request, {EAGAIN}); }

  const Steps& steps;
  Request request;
  storage::Caller caller;
  Buffer room;
};

}  // namespace

storage::Caller caller_of(const Backend& backend, const Request& request) {
  const bool any_port = request.transport() == Transport::rdma && !backend.rdma_secure;
  return {request.peer(), request.credentials(), any_port};
}

WorkerPool::Share share_of(const Request& request, std::uint32_t session_slots) {
  const std::size_t most = std::min(request.credits(), session_slots);
  return {request.connection(), std::max<std::size_t>(most * 3 / 4, 1)};
}

std::uint64_t lane_of(const storage::Question& question) {
  return std::hash<std::string>()(question.client.to_string() + question.to_string());
}

void log_retry(Backend& backend, const Address& peer, const storage::Question* question) {
  if (question == nullptr) {
    return backend.refusals.write(
        peer, "export_busy",
        "calls to its export are not finishing, so it must try again; check that file system");
  }
  backend.refusals.write(
      peer, "lookup_failed",
      fmt::format("looking up {} is slow, so it must try again; check that with getent",
                  question->to_string()));
}

void log_bad_arguments(storage::RefusalLog& refusals, const Address& peer,
                       std::string_view procedure) {
  refusals.write(peer, "bad_arguments",
                 fmt::format("its {} is malformed, or has an item that is over its limit; report "
                             "that to the client's makers",
                             procedure));
}

void dispatch(Backend& backend, const Steps& steps, Request request) {
  storage::Caller caller = caller_of(backend, request);
  QueuedCall call{steps, std::move(request), std::move(caller)};
  if (call.run_at_once(backend)) {
    return;
  }
  // A waiting call holds a credit and memory, which calls to other exports need. A mount holds
  // next to nothing, and its protocol has no way to say "later".
  const auto patience = steps.subject == Subject::handle ? WorkerPool::Patience::until_stalled
                                                         : WorkerPool::Patience::endless;
  enqueue(backend, patience, std::move(call));
}

}  // namespace rpcrdma::server
