#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <utility>

#include "nfs/v3/mount.hpp"
#include "nfs/xdr/codec.hpp"
#include "nfs/xdr/status.hpp"
#include "rpcrdma/program.hpp"
#include "server/exports/admission.hpp"
#include "server/service/local_peers.hpp"
#include "server/service/parked_calls.hpp"
#include "server/vfs/file_store.hpp"
#include "server/workers/worker_pool.hpp"

// The path that every NFSv3 and MOUNT procedure takes: from the event loop to a worker, through its
// handler, to a reply. NFSv4 shares the Backend and enqueue().
namespace rpcrdma::server {

/// The most that one READ, WRITE or listing moves.
inline constexpr std::uint32_t kMaxTransfer = 1U << 20;

/// A queue for each export.
inline constexpr WorkerPool::Limits kFileWorkers{
    .running_per_lane = 32, .running = 512, .threads = 1024, .waiting_per_queue = 65536};

/// A queue for each query to the name service.
inline constexpr WorkerPool::Limits kLookupWorkers{
    .running_per_lane = 1, .running = 256, .threads = 256, .waiting_per_queue = 1024};

/// What a procedure's handler works with. A handler runs on a worker and may block, unless it is a
/// nowait handler.
struct ProcedureContext {
  storage::FileStore& store;
  const storage::NfsCaller& caller;
  Request& request;
  /// The READ buffer, if a nowait attempt has already taken it from the request.
  Buffer& bulk_buffer;
};

/// A procedure's first argument, which identifies the export that the call will use.
enum class FirstArgument : std::uint8_t { handle, path, none };

/// The functions that serve one procedure.
struct ProcedureHandlers {
  FirstArgument first_argument = FirstArgument::handle;

  /// It leaves the call unanswered if it sets Admission::awaited.
  Function<void(const ProcedureContext&)> run;
  void (*reject)(Request&, storage::Errno) = nullptr;
  WorkerPool::Lane lane = WorkerPool::Lane::metadata;

  /// Tried first, on any loop, so it must not block. It returns whether it has answered.
  Function<bool(const ProcedureContext&)> run_nowait;
};

namespace v4 {
struct Service;
}

struct Backend {
  Backend(std::shared_ptr<Logger> logger, std::size_t worker_shards,
          std::chrono::milliseconds longest_wait)
      : refusals(std::move(logger)), parked(longest_wait), workers(kFileWorkers, worker_shards) {}

  std::unique_ptr<storage::FileStore> store;
  bool rdma_secure = true;
  std::unique_ptr<LocalPeers> local_peers;  ///< Only with `own_user_only`.
  storage::RefusalLog refusals;
  std::deque<ProcedureHandlers> procedures;
  ParkedCalls parked;
  std::shared_ptr<v4::Service> v4;

  /// Last, so that no worker outlives what it uses. A lookup hands its job on to `workers`.
  WorkerPool workers;
  WorkerPool lookups{kLookupWorkers};
};

/// Whether a procedure's replies go into the duplicate request cache (DRC). The cache is the
/// library's, and restart/drc_file.hpp carries it across a restart.
enum class Idempotency : std::uint8_t {
  idempotent,      ///< A retransmission may simply run again.
  non_idempotent,  ///< A retransmission gets the cached reply.
};

nfs::Status to_status(storage::Errno failure) noexcept;

/// MOUNT has only some of the statuses of NFS.
nfs::Status to_mount_status(storage::Errno failure) noexcept;

template <typename Results>
Results failed(storage::Errno failure) {
  return {.status = to_status(failure)};
}

/// Answers a call that is not going to run.
template <typename Results>
void reject(Request& request, storage::Errno why) {
  if constexpr (std::is_same_v<Results, nfs::mount3::MountResults>) {
    request.reply(nfs::encode(Results{.status = to_mount_status(why)}));
  } else if constexpr (requires(Results results) { results.status; }) {
    request.reply(nfs::encode(failed<Results>(why)));
  } else {
    request.refuse(why.number == EACCES ? Refusal::weak_credentials : Refusal::server_fault);
  }
}

storage::NfsCaller caller_of(const Backend& backend, const Request& request);

/// A call that hangs keeps its credit and its slot, and only a reply can grant more. So the calls
/// that one export runs may hold at most three quarters of a connection's credits or session slots.
/// Its other calls wait in the queue, where they can still be told to retry later. A call
/// takes its thread with any identity, since the file layer resumes the daemon's where it needs to.
WorkerPool::Share share_of(const Request& request, WorkerPool::Lane lane,
                           std::uint32_t session_slots = UINT32_MAX);

/// Calls that wait for the same query share a queue, and so one thread.
std::uint64_t queue_id_of(const storage::NssQuery& query);

/// Logs why a call must be retried: `query` is slow or, if that is null, the export is.
void log_retry(Backend& backend, const Address& peer, const storage::NssQuery* query);

void log_bad_arguments(storage::RefusalLog& refusals, const Address& peer,
                       std::string_view procedure);

/// Queues a call for its export, after any lookup that it must wait for. It never blocks. It ends
/// in `perform(backend)` on a worker, or in `reply_retry_later()` on any thread.
template <typename Job>
void enqueue(Backend& backend, WorkerPool::OnStall on_stall, Job job) {
  using Disposition = WorkerPool::Disposition;
  const storage::QueueSelection selection = job.select_queue(backend);
  if (!selection.query) {
    const WorkerPool::Share share = job.share();
    return backend.workers.submit(
        selection.queue_id, on_stall,
        [&backend, held = std::move(job)](Disposition disposition) mutable {
          if (disposition == Disposition::run) {
            return held.perform(backend);
          }
          log_retry(backend, held.peer(), nullptr);
          held.reply_retry_later();
        },
        share);
  }
  backend.lookups.submit(queue_id_of(*selection.query), on_stall,
                         [&backend, on_stall, query = *selection.query,
                          held = std::move(job)](Disposition disposition) mutable {
                           if (disposition == Disposition::run) {
                             backend.store->resolve_query(query);
                             return enqueue(backend, on_stall, std::move(held));
                           }
                           log_retry(backend, held.peer(), &query);
                           held.reply_retry_later();
                         });
}

/// Answers the call if that takes no waiting. Otherwise it queues it for its export, after any
/// lookup that it must wait for. It never blocks.
void dispatch(Backend& backend, const ProcedureHandlers& handlers, Request request);

/// Adds the procedure `Wire`. Its handler takes a ProcedureContext and the arguments, and gives the
/// results.
template <typename Wire, typename Handler>
ProcedureHandlers& add(Program& program, Backend& backend, Idempotency idempotency,
                       const Handler& handler,
                       FirstArgument first_argument = FirstArgument::handle) {
  const auto run = [&backend, handle = handler](const ProcedureContext& call) {
    const auto arguments = nfs::decode<typename Wire::Arguments>(call.request.arguments());
    if (!arguments) {
      log_bad_arguments(backend.refusals, call.caller.peer, Wire::kName);
      return call.request.refuse(Refusal::bad_arguments);
    }
    const typename Wire::Results results = handle(call, *arguments);
    if (!call.caller.admission.get()->awaited) {
      call.request.reply(nfs::encode(results));
    }
  };
  ProcedureHandlers& handlers = backend.procedures.emplace_back(
      ProcedureHandlers{first_argument, run, reject<typename Wire::Results>});
  const auto hand_over = [&backend, &handlers](Request request) {
    dispatch(backend, handlers, std::move(request));
  };
  program.procedures[Wire::kNumber] = {.handler = hand_over,
                                       .run_once = idempotency == Idempotency::non_idempotent};
  return handlers;
}

/// Adds an idempotent procedure with a nowait handler, which is tried first, on the loop. If that
/// returns nullopt, `handler` runs on a worker.
template <typename Wire, typename Handler, typename NowaitHandler>
ProcedureHandlers& add_with_nowait(Program& program, Backend& backend, const Handler& handler,
                                   NowaitHandler nowait_handler) {
  ProcedureHandlers& handlers = add<Wire>(program, backend, Idempotency::idempotent, handler);
  handlers.run_nowait = [handle = std::move(nowait_handler)](const ProcedureContext& call) {
    const auto arguments = nfs::decode<typename Wire::Arguments>(call.request.arguments());
    const auto results = arguments ? handle(call, *arguments) : std::nullopt;
    if (results) {
      call.request.reply(nfs::encode(*results));
    }
    return results.has_value();
  };
  return handlers;
}

// Each of these registers one group of procedures.
void add_acl_hints(Program& program, Backend& backend);
void add_v3_acls(Program& program, Backend& backend);
void add_v3_attributes(Program& program, Backend& backend);
void add_v3_contents(Program& program, Backend& backend);
void add_v3_listing(Program& program, Backend& backend);
void add_v3_names(Program& program, Backend& backend);
void add_mount3(Program& program, Backend& backend);

}  // namespace rpcrdma::server
