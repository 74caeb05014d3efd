#include "server/service/dispatch.hpp"

#include <fmt/core.h>

#include <functional>

#include "nfs/v3/mount.hpp"

namespace rpcrdma::server {
namespace {

/// A call of a procedure, as enqueue() takes it.
struct QueuedCall {
  const Address& peer() const { return caller.peer; }
  WorkerPool::Share share() const { return share_of(request, handlers.lane); }

  storage::QueueSelection select_queue(const Backend& backend) {
    caller.admission.attach(admission);
    XdrReader arguments(request.arguments());
    switch (handlers.first_argument) {
      case FirstArgument::handle:
        return backend.store->select_queue(caller, arguments.get_opaque(storage::kMaxHandleSize));
      case FirstArgument::path:
        return backend.store->select_mount_queue(caller,
                                                 arguments.get_string(nfs::mount3::kMaxPath));
      case FirstArgument::none:
        break;
    }
    return {};
  }

  bool run_nowait(Backend& backend) {
    caller.admission.attach(admission);
    return handlers.run_nowait &&
           (!backend.local_peers || backend.local_peers->has_admitted(request)) &&
           handlers.run_nowait({*backend.store, caller, request, bulk_buffer});
  }

  void perform(Backend& backend) {
    if (backend.local_peers) {
      if (const auto verdict = backend.local_peers->check(request); !verdict) {
        return handlers.reject(request, verdict.error());
      }
    }
    caller.admission.attach(admission);
    handlers.run({*backend.store, caller, request, bulk_buffer});
    if (const auto awaited = std::exchange(admission.awaited, nullptr)) {
      park(backend, *awaited);
    }
  }

  void park(Backend& backend, storage::Wakeup& awaited) {
    const TimePoint since = waiting_since =
        std::min(waiting_since, std::chrono::steady_clock::now());
    const WorkerPool::Share own_share = share();
    backend.parked.park(own_share, since, awaited,
                        [&backend, call = std::move(*this)](bool may_wait) mutable {
                          if (!may_wait) {
                            return call.reply_retry_later();
                          }
                          enqueue(backend, WorkerPool::OnStall::cancel, std::move(call));
                        });
  }

  void reply_retry_later() { handlers.reject(request, {EAGAIN}); }

  const ProcedureHandlers& handlers;
  Request request;
  storage::NfsCaller caller;
  Buffer bulk_buffer;
  storage::Admission admission;  ///< Attached at each step, since the call moves in between.
  TimePoint waiting_since = TimePoint::max();
};

}  // namespace

storage::NfsCaller caller_of(const Backend& backend, const Request& request) {
  const bool any_port = request.transport() == Transport::rdma && !backend.rdma_secure;
  return {.peer = request.peer(),
          .claimed = request.credentials(),
          .any_port = any_port,
          .arrived_by = request.arrived_by()};
}

WorkerPool::Share share_of(const Request& request, WorkerPool::Lane lane,
                           std::uint32_t session_slots) {
  const std::size_t most = std::min(request.credits(), session_slots);
  return {request.connection(), std::max<std::size_t>(most * 3 / 4, 1), lane, true};
}

std::uint64_t queue_id_of(const storage::NssQuery& query) {
  return std::hash<std::string>()(query.client.to_string() + query.to_string());
}

void log_retry(Backend& backend, const Address& peer, const storage::NssQuery* query) {
  if (query == nullptr) {
    return backend.refusals.write(
        peer, "export_busy",
        "calls to its export are not finishing, so it must try again; check that file system");
  }
  backend.refusals.write(
      peer, "lookup_failed",
      fmt::format("looking up {} is slow, so it must try again; check that with getent",
                  query->to_string()));
}

void log_bad_arguments(storage::RefusalLog& refusals, const Address& peer,
                       std::string_view procedure) {
  refusals.write(peer, "bad_arguments",
                 fmt::format("its {} is malformed, or has an item that is over its limit; report "
                             "that to the client's makers",
                             procedure));
}

void dispatch(Backend& backend, const ProcedureHandlers& handlers, Request request) {
  storage::NfsCaller caller = caller_of(backend, request);
  QueuedCall call{handlers, std::move(request), std::move(caller)};
  if (call.run_nowait(backend)) {
    return;
  }
  // A waiting call holds a credit and memory, which calls to other exports need, so it is cancelled
  // if its queue stalls. A MOUNT call holds next to nothing, and its protocol has no status that
  // means "retry later".
  const auto on_stall = handlers.first_argument == FirstArgument::handle
                            ? WorkerPool::OnStall::cancel
                            : WorkerPool::OnStall::wait;
  enqueue(backend, on_stall, std::move(call));
}

}  // namespace rpcrdma::server
