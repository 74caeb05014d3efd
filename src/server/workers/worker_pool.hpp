#pragma once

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

/// Threads for work that blocks, shared among lanes so that one that hangs holds up no other.
/// Threads start as they are needed, and each lane's jobs begin in order. Thread-safe.
class WorkerPool {
 public:
  struct Limits {
    std::size_t running_per_lane = 1;
    std::size_t running = 1;  ///< Beyond this, a job begins only if its lane has none running.
    std::size_t threads = 1;
    std::size_t queued_per_lane = 1;

    /// A lane is stalled once its jobs have waited this long with none of them beginning.
    Duration stall = std::chrono::seconds(3);
  };

  enum class Turn : std::uint8_t {
    run,
    give_up  ///< It will never run. This comes on any thread, and the job must not block then.
  };

  /// Whether a job waits in a stalled lane. One that holds what other lanes need must not.
  enum class Patience : std::uint8_t { until_stalled, endless };

  using Job = Function<void(Turn)>;

  /// A job begins only while fewer than `running` with its key run in its lane. Others overtake it
  /// meanwhile, and it counts as stalled if none with that key has begun or ended for as long.
  struct Share {
    std::uint64_t key;
    std::size_t running;
  };
  static constexpr Share kWholeLane{0, SIZE_MAX};

  explicit WorkerPool(const Limits& limits) : limits_(limits) {}
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  /// Drops the queued jobs, and waits for the running ones however long they take.
  ~WorkerPool();

  /// Adds a job to the lane with that number. New threads inherit this thread's identity and signal
  /// mask.
  void submit(std::uint64_t number, Patience patience, Job job, Share share = kWholeLane);

  /// Drops the queued jobs and takes no more. Returns false if some still run after `patience`.
  bool drain(Duration patience);

 private:
  struct Waiting {
    Job job;
    Patience patience;
    Share share;
  };

  struct Usage {
    std::size_t running = 0;
    TimePoint moved;
  };

  struct Lane {
    std::deque<Waiting> queue;
    std::size_t running = 0;  ///< With those that are ready.
    TimePoint moved;          ///< When a job last began, or began an empty queue.
    bool stalled = false;
    std::map<std::uint64_t, Usage> shares;  ///< Those with a job running.
  };

  using Lanes = std::map<std::uint64_t, Lane>;

  struct Ready {
    Lanes::iterator lane;
    Job job;
    std::uint64_t share_key;
  };

  bool has_room(const Lane& lane) const;
  bool start_threads();
  static const Usage* usage_if_full(const Lane& lane, Share share);
  bool is_stalled(const Lane& lane, Share share) const;
  bool advance(Lanes::iterator lane);
  void finish(Lanes::iterator lane, std::uint64_t share_key);
  [[nodiscard]] bool should_wake_a_thread();
  void work();
  void look_for_work(std::unique_lock<std::mutex>& lock);
  void watch_for_stalls();

  const Limits limits_;
  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable work_ended_;
  std::condition_variable watch_needed_;
  std::vector<BackgroundJob> threads_;
  BackgroundJob watcher_;
  Lanes lanes_;              ///< Only those with jobs.
  std::deque<Ready> ready_;  ///< For the next free thread.
  std::size_t running_ = 0;  ///< With those that are ready.
  std::size_t queued_ = 0;
  std::uint64_t last_served_ = 0;
  std::size_t sleepers_ = 0;
  TimePoint summoned_ = TimePoint::min();  ///< When a sleeper was told to wake, until one has.
  PollingPolicy polling_;
  bool looking_ = false;  ///< One idle thread at most stays awake, for a moment.
  std::atomic<bool> looker_is_free_ = false;
  bool watching_ = false;
  bool closed_ = false;
};

}  // namespace rpcrdma::server
