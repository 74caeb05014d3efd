#pragma once

// This directory owns the threads that run blocking work. Any thread may submit a job, the event
// loop included. It calls only the jobs that it is given, the executor of src/support, and
// vfs/identity.hpp.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "rpcrdma/function.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::server {

class LaneDemand;
class WorkerShard;

/// Threads for work that blocks, shared among queues so that one that hangs holds up no other.
/// Threads start as they are needed, and each queue has two lanes. Within a lane the keys of
/// the shares take turns, and the jobs with one key begin in order. Thread-safe.
///
/// The keys are spread over shards, each with its own lock and threads. Shards that have a backlog
/// in the same lane divide its places, but each is sure of kPlacesPerShard. No job is stopped to
/// make room, so a lane that hangs can come to hold several times its limit.
class WorkerPool {
 public:
  struct Limits {
    std::size_t running_per_lane = 1;
    /// Over all queues. Beyond this, a job begins only if its queue has none running.
    std::size_t running = 1;
    std::size_t threads = 1;
    std::size_t waiting_per_queue = 1;

    /// A lane is stalled once its jobs have waited this long with none of them beginning.
    Duration stall = std::chrono::seconds(3);
  };

  enum class Disposition : std::uint8_t {
    run,
    cancel  ///< The job will never run. This comes on any thread, and must not block.
  };

  /// What happens to a job in a stalled lane. A job that holds what other queues need must be
  /// cancelled.
  enum class OnStall : std::uint8_t { cancel, wait };

  using Job = Function<void(Disposition)>;

  /// Each lane has threads of its own, so metadata does not wait behind a slow disk's data.
  enum class Lane : std::uint8_t { metadata, data };

  /// A limit within a queue, for the jobs that have one key, such as those of one connection. A job
  /// begins only while fewer than `running` such jobs run, and jobs with other keys overtake it
  /// meanwhile. It counts as stalled if no job with its key has begun or ended for Limits::stall.
  /// The newest job's limit holds for all with its key, since credit grants rise and fall.
  struct Share {
    std::uint64_t key;
    std::size_t running;
    Lane lane;

    /// The job may find its thread with the identity that an earlier one kept.
    bool takes_any_identity;
  };
  static constexpr Share kWholeQueue{0, SIZE_MAX, Lane::metadata, false};
  static constexpr std::size_t kPlacesPerShard = 4;

  explicit WorkerPool(const Limits& limits, std::size_t shards = 1);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  /// Drops the queued jobs, and waits for the running ones however long they take.
  ~WorkerPool();

  /// Adds a job to the queue with that id. New threads have this thread's own identity.
  void submit(std::uint64_t queue_id, OnStall on_stall, Job job, Share share = kWholeQueue);

  static std::size_t shard_of(std::uint64_t key, std::size_t shards);

  /// Drops the queued jobs and takes no more. Returns false if some still run after `timeout`.
  bool drain(Duration timeout);

 private:
  std::unique_ptr<LaneDemand> demand_;
  std::vector<std::unique_ptr<WorkerShard>> shards_;
};

}  // namespace rpcrdma::server
