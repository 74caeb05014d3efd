#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "server/workers/lane_demand.hpp"
#include "server/workers/worker_pool.hpp"
#include "support/cache_line.hpp"
#include "support/executor.hpp"
#include "support/polling.hpp"

namespace rpcrdma::server {

/// The queues and threads for some of a WorkerPool's keys, under one lock.
class alignas(kCacheLineSize) WorkerShard {
 public:
  using Disposition = WorkerPool::Disposition;
  using Job = WorkerPool::Job;
  using Lane = WorkerPool::Lane;
  using Limits = WorkerPool::Limits;
  using OnStall = WorkerPool::OnStall;
  using Share = WorkerPool::Share;

  /// `demand` is null for a pool's only shard.
  WorkerShard(const Limits& limits, LaneDemand* demand) : limits_(limits), demand_(demand) {}

  void submit(std::uint64_t queue_id, OnStall on_stall, Job job, Share share);

  /// Drops the queued jobs and takes no more. The next two need it.
  void close();

  /// Returns false if some jobs still run at the deadline.
  bool await_end(TimePoint deadline);
  void join();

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
    std::optional<LaneDemand::Claim> claim;  ///< To more places than every shard is sure of.
  };

  struct Queue {
    LaneState& operator[](Lane lane) { return lanes[static_cast<std::size_t>(lane)]; }
    std::size_t running() const { return lanes[0].running + lanes[1].running; }
    bool is_unused() const {
      return running() == 0 && waiting == 0 && !lanes[0].claim && !lanes[1].claim;
    }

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
  void claim_places(Queues::iterator place, Lane which);
  void review_claims(Queues::iterator place);
  bool needs_watching() const { return queued_ > 0 || claims_ > 0; }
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
  LaneDemand* const demand_;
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
  std::size_t claims_ = 0;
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
