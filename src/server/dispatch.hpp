#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "nfs/codec.hpp"
#include "nfs/status.hpp"
#include "rpcrdma/program.hpp"
#include "server/local_peers.hpp"
#include "server/worker_pool.hpp"
#include "storage/file_store.hpp"

// The path that every procedure takes: from the loop to a worker, through its handler, to a reply.
namespace rpcrdma::server {

/// The most that one READ, WRITE or listing moves.
inline constexpr std::uint32_t kMaxTransfer = 1U << 20;

inline constexpr std::size_t kMaxWorkers = 32;
inline constexpr std::size_t kMaxQueuedCalls = 65536;

struct Backend {
  std::unique_ptr<storage::FileStore> store;
  bool rdma_secure = false;
  std::unique_ptr<LocalPeers> local_peers;  ///< Only with `own_user_only`.

  /// Last, so that no worker outlives what it uses.
  WorkerPool workers{kMaxWorkers, kMaxQueuedCalls};
};

/// What a handler works with. It runs on a worker, and may block.
struct Context {
  storage::FileStore& store;
  storage::Caller caller;
  Request& request;
};

enum class Runs : std::uint8_t {
  again,  ///< A resent call may simply run again.
  once,
};

nfs::Status to_status(storage::Errno failure) noexcept;

template <typename Results>
Results failed(storage::Errno failure) {
  return {.status = to_status(failure)};
}

/// Answers a call that is not going to run.
template <typename Results>
void turn_away(Request& request, storage::Errno why) {
  if constexpr (requires(Results results) { results.status; }) {
    request.reply(nfs::encode(failed<Results>(why)));
  } else {
    request.refuse(why.number == EACCES ? Refusal::weak_credentials : Refusal::server_fault);
  }
}

/// Adds the procedure `Wire`. Its handler takes a Context and the arguments, and gives the results.
template <typename Wire, typename Handler>
void add(Program& program, Backend& backend, Runs runs, const Handler& handler) {
  using Results = typename Wire::Results;
  const auto run = [&backend, handle = handler](Request& request) {
    const auto arguments = nfs::decode<typename Wire::Arguments>(request.arguments());
    if (!arguments) {
      return request.refuse(Refusal::bad_arguments);
    }
    if (backend.local_peers) {
      if (const auto verdict = backend.local_peers->check(request); !verdict) {
        return turn_away<Results>(request, verdict.error());
      }
    }
    const bool any_port = request.transport() == Transport::rdma && !backend.rdma_secure;
    const Context context{
        *backend.store, {request.peer(), request.credentials(), any_port}, request};
    const Results results = handle(context, *arguments);
    request.reply(nfs::encode(results));
  };
  const auto hand_over = [&backend, run](Request request) {
    if (!backend.workers.make_room()) {
      return turn_away<Results>(request, {EAGAIN});
    }
    backend.workers.submit([run, held = std::move(request)]() mutable { run(held); });
  };
  program.procedures[Wire::kNumber] = {.handler = hand_over, .run_once = runs == Runs::once};
}

// One family of procedures each.
void add_v3_acls(Program& program, Backend& backend);
void add_v3_attributes(Program& program, Backend& backend);
void add_v3_contents(Program& program, Backend& backend);
void add_v3_listing(Program& program, Backend& backend);
void add_v3_names(Program& program, Backend& backend);
void add_mount3(Program& program, Backend& backend);

}  // namespace rpcrdma::server
