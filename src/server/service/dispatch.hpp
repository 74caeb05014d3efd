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
#include "server/service/local_peers.hpp"
#include "server/vfs/file_store.hpp"
#include "server/workers/worker_pool.hpp"

// The path that every procedure takes: from the loop to a worker, through its handler, to a reply.
namespace rpcrdma::server {

/// The most that one READ, WRITE or listing moves.
inline constexpr std::uint32_t kMaxTransfer = 1U << 20;

/// A lane for each export.
inline constexpr WorkerPool::Limits kFileWorkers{
    .running_per_lane = 32, .running = 256, .threads = 1024, .queued_per_lane = 65536};

/// A lane for each question to the name service.
inline constexpr WorkerPool::Limits kLookupWorkers{
    .running_per_lane = 1, .running = 256, .threads = 256, .queued_per_lane = 1024};

/// What a handler works with. Unless it is a shortcut it runs on a worker, and may block.
struct Context {
  storage::FileStore& store;
  const storage::Caller& caller;
  Request& request;
  Buffer& room;  ///< For a bulk result, if an attempt to answer at once has taken it already.
};

/// What a procedure's arguments begin with, which tells the export that it will use.
enum class Subject : std::uint8_t { handle, path, none };

/// What differs from one procedure to the next.
struct Steps {
  Subject subject = Subject::handle;
  Function<void(const Context&)> run;
  void (*turn_away)(Request&, storage::Errno) = nullptr;

  /// Tried first, on the loop, so it must not block. It returns whether it has answered.
  Function<bool(const Context&)> run_at_once;
};

namespace v4 {
struct Service;
}

struct Backend {
  explicit Backend(std::shared_ptr<Logger> logger) : refusals(std::move(logger)) {}

  std::unique_ptr<storage::FileStore> store;
  bool rdma_secure = true;
  std::unique_ptr<LocalPeers> local_peers;  ///< Only with `own_user_only`.
  storage::RefusalLog refusals;
  std::deque<Steps> procedures;
  std::shared_ptr<v4::Service> v4;

  /// Last, so that no worker outlives what it uses. A lookup hands its job on to `workers`.
  WorkerPool workers{kFileWorkers};
  WorkerPool lookups{kLookupWorkers};
};

enum class Runs : std::uint8_t {
  again,  ///< A resent call may simply run again.
  once,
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
void turn_away(Request& request, storage::Errno why) {
  if constexpr (std::is_same_v<Results, nfs::mount3::MountResults>) {
    request.reply(nfs::encode(Results{.status = to_mount_status(why)}));
  } else if constexpr (requires(Results results) { results.status; }) {
    request.reply(nfs::encode(failed<Results>(why)));
  } else {
    request.refuse(why.number == EACCES ? Refusal::weak_credentials : Refusal::server_fault);
  }
}

storage::Caller caller_of(const Backend& backend, const Request& request);

/// A call that hangs keeps its credit and its slot, and only a reply can grant more. So one export
/// runs at most three quarters of a connection's. The rest wait, and can still be turned away.
WorkerPool::Share share_of(const Request& request, std::uint32_t session_slots = UINT32_MAX);

/// Those who wait for one answer share a lane, and so a thread.
std::uint64_t lane_of(const storage::Question& question);

/// Logs why a call must be sent again: its question is slow, or with none, its export.
void log_retry(Backend& backend, const Address& peer, const storage::Question* question);

void log_bad_arguments(storage::RefusalLog& refusals, const Address& peer,
                       std::string_view procedure);

/// Queues a call for its export, after any lookup that it must wait for. It never blocks.
/// It ends in `perform(backend)` on a worker, or in `tell_to_retry()` on any thread.
template <typename Job>
void enqueue(Backend& backend, WorkerPool::Patience patience, Job job) {
  using Turn = WorkerPool::Turn;
  const storage::Route route = job.route(backend);
  if (!route.question) {
    const WorkerPool::Share share = job.share();
    return backend.workers.submit(
        route.lane, patience,
        [&backend, held = std::move(job)](Turn turn) mutable {
          if (turn == Turn::run) {
            return held.perform(backend);
          }
          log_retry(backend, held.peer(), nullptr);
          held.tell_to_retry();
        },
        share);
  }
  backend.lookups.submit(
      lane_of(*route.question), patience,
      [&backend, patience, question = *route.question, held = std::move(job)](Turn turn) mutable {
        if (turn == Turn::run) {
          backend.store->learn(question);
          return enqueue(backend, patience, std::move(held));
        }
        log_retry(backend, held.peer(), &question);
        held.tell_to_retry();
      });
}

/// Answers the call if that takes no waiting. Otherwise it queues it for its export, after any
/// lookup that it must wait for. It never blocks.
void dispatch(Backend& backend, const Steps& steps, Request request);

/// Adds the procedure `Wire`. Its handler takes a Context and the arguments, and gives the results.
template <typename Wire, typename Handler>
Steps& add(Program& program, Backend& backend, Runs runs, const Handler& handler,
           Subject subject = Subject::handle) {
  const auto run = [&backend, handle = handler](const Context& call) {
    const auto arguments = nfs::decode<typename Wire::Arguments>(call.request.arguments());
    if (!arguments) {
      log_bad_arguments(backend.refusals, call.caller.peer, Wire::kName);
      return call.request.refuse(Refusal::bad_arguments);
    }
    const typename Wire::Results results = handle(call, *arguments);
    call.request.reply(nfs::encode(results));
  };
  Steps& steps =
      backend.procedures.emplace_back(Steps{subject, run, turn_away<typename Wire::Results>});
  const auto hand_over = [&backend, &steps](Request request) {
    dispatch(backend, steps, std::move(request));
  };
  program.procedures[Wire::kNumber] = {.handler = hand_over, .run_once = runs == Runs::once};
  return steps;
}

/// The same, with a second handler that is tried on the loop, and may give no results.
template <typename Wire, typename Handler, typename QuickHandler>
void add_with_shortcut(Program& program, Backend& backend, const Handler& handler,
                       QuickHandler quick_handler) {
  add<Wire>(program, backend, Runs::again, handler).run_at_once =
      [handle = std::move(quick_handler)](const Context& call) mutable {
        const auto arguments = nfs::decode<typename Wire::Arguments>(call.request.arguments());
        const auto results = arguments ? handle(call, *arguments) : std::nullopt;
        if (results) {
          call.request.reply(nfs::encode(*results));
        }
        return results.has_value();
      };
}

// One family of procedures each.
void add_acl_hints(Program& program, Backend& backend);
void add_v3_acls(Program& program, Backend& backend);
void add_v3_attributes(Program& program, Backend& backend);
void add_v3_contents(Program& program, Backend& backend);
void add_v3_listing(Program& program, Backend& backend);
void add_v3_names(Program& program, Backend& backend);
void add_mount3(Program& program, Backend& backend);

}  // namespace rpcrdma::server
