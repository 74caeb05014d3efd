#pragma once

// This directory owns the threads that run blocking work. Any thread may submit a job, the event
// loop included. It calls only the jobs that it is given, the executor of src/support, and
// vfs/identity.hpp.

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <vector>

#include "rpcrdma/function.hpp"
#include "rpcrdma/scheduler.hpp"
#include "support/executor.hpp"
#include "support/polling.hpp"

namespace rpcrdma::server {

/// Threads for work that blocks, shared among queues so that one that hangs holds up no other.
/// Threads start as they are needed, and each queue has two lanes. Within a lane the keys of
/// the shares take turns, and the jobs with one key begin in order. Thread-safe.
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

  /// Each lane has threads of its own, so metadata does not wait behind a slow disk's data. A job
  /// in the data lane may find its thread with the identity that an earlier one kept.
  enum class Lane : std::uint8_t { metadata, data };

  /// A limit within a queue, for the jobs that have one key, such as those of one connection. A job
  /// begins only while fewer than `running` such jobs run, and jobs with other keys overtake it
  /// meanwhile. It counts as stalled if no job with its key has begun or ended for Limits::stall.
  /// The newest job's limit holds for all with its key, since credit grants rise and fall.
  struct Share {
    std::uint64_t key;
    std::size_t running;
    Lane lane;
  };
  static constexpr Share kWholeQueue{0, SIZE_MAX, Lane::metadata};

  explicit WorkerPool(const Limits& limits) : limits_(limits) {}
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  /// Drops the queued jobs, and waits for the running ones however long they take.
  ~WorkerPool();

  /// Adds a job to the queue with that id. New threads have this thread's own identity.
  void submit(std::uint64_t queue_id, OnStall on_stall, Job job, Share share = kWholeQueue);

  /// Drops the queued jobs and takes no more. Returns false if some still run after `timeout`.
  bool drain(Duration timeout);

 private:
  struct Waiting {
    Job job;
    OnStall on_stall;
    Share share;
  };

  struct Usage {
    std::size_t running = 0;
    std::size_t limit = 0;
    TimePoint last_progress;
  };

  struct LaneState {
    std::map<std::uint64_t, std::deque<Waiting>> jobs;  ///< By share key. None is empty.
    std::uint64_t last_key = 0;
    std::size_t running = 0;  ///< Including the jobs in `ready_`.
    TimePoint last_progress;  ///< When a job last began, or entered the empty lane.
    bool stalled = false;
  };

  struct Queue {
    LaneState& operator[](Lane lane) { return lanes[static_cast<std::size_t>(lane)]; }
    std::size_t running() const { return lanes[0].running + lanes[1].running; }
    bool is_unused() const { return running() == 0 && waiting == 0; }

    std::array<LaneState, 2> lanes;
    Lane last_lane = Lane::data;
    std::size_t waiting = 0;
    std::map<std::uint64_t, Usage> shares;  ///< The shares that have a job running.
  };

  using Queues = std::map<std::uint64_t, Queue>;

  struct Ready {
    Queues::iterator queue;
    Job job;
    Share share;
  };

  bool has_room(const Queue& queue, const LaneState& lane) const;
  bool start_threads();
  static const Usage* usage_if_full(const Queue& queue, Share share);
  bool is_stalled(Queue& queue, Share share) const;
  bool advance(Queues::iterator queue);
  bool advance(Queues::iterator place, Lane which);
  bool advance_all(Queues::iterator queue);
  void finish(Queues::iterator queue, Share share);
  [[nodiscard]] bool should_wake_a_thread();
  void work();
  void poll_for_work(std::unique_lock<std::mutex>& lock);
  void watch_for_stalls();
  void take_stalled_jobs(Queue& queue, std::vector<Job>& cancelled);

  const Limits limits_;
  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable work_ended_;
  std::condition_variable watch_needed_;
  std::vector<BackgroundJob> threads_;
  BackgroundJob watcher_;
  Queues queues_;            ///< Only the queues that have jobs.
  std::deque<Ready> ready_;  ///< For the next free thread.
  std::size_t running_ = 0;  ///< Including the jobs in `ready_`.
  std::size_t queued_ = 0;
  std::uint64_t last_served_ = 0;
  std::size_t sleepers_ = 0;
  TimePoint wake_requested_ = TimePoint::min();  ///< When a sleeper was signalled, until one wakes.
  PollingPolicy polling_;
  bool is_polling_ = false;  ///< One idle thread at most stays awake, for a moment.
  std::atomic<bool> poller_is_free_ = false;
  bool watching_ = false;
  bool closed_ = false;
};

}  // namespace rpcrdma::server
