#include "server/workers/worker_shard.hpp"

#include <algorithm>
#include <utility>

#include "server/vfs/identity.hpp"

namespace rpcrdma::server {

void WorkerShard::join() {
  for (BackgroundJob& thread : threads_) {
    thread.wait();
  }
  watcher_.wait();
}

bool WorkerShard::has_room(const Queue& queue, const LaneState& lane) const {
  const std::size_t all = limits_.running_per_lane;
  const bool has_place =
      lane.running < all && (demand_ == nullptr || lane.running < WorkerPool::kPlacesPerShard ||
                             (lane.claim && lane.running < lane.claim->part_of(all)));
  return has_place && running_ < (queue.running() == 0 ? limits_.threads : limits_.running);
}

/// Makes or renews the lane's claim, if it needs more places than every shard is sure of.
void WorkerShard::claim_places(Queues::iterator place, Lane which) {
  LaneState& lane = place->second[which];
  if (demand_ == nullptr ||
      lane.running + (lane.jobs.empty() ? 0 : 1) <= WorkerPool::kPlacesPerShard) {
    return;
  }
  if (!lane.claim) {
    lane.claim.emplace(*demand_, place->first, which);
    ++claims_;
  }
  lane.claim->renew(std::max<std::size_t>(lane.jobs.size(), 1));
}

/// Gives up what was not needed lately, and takes the places that other shards have given up.
void WorkerShard::review_claims(Queues::iterator place) {
  for (const Lane which : {Lane::metadata, Lane::data}) {
    claim_places(place, which);
    if (auto& claim = place->second[which].claim; claim && !claim->review()) {
      claim.reset();
      --claims_;
    }
  }
  while (demand_ != nullptr && place->second.waiting > 0 && start_threads() && advance(place)) {
    work_arrived_.notify_one();
  }
}

const WorkerShard::Usage* WorkerShard::usage_if_full(const Queue& queue, Share share) {
  const auto usage = queue.shares.find(share.key);
  const bool is_full = usage != queue.shares.end() && usage->second.running >= usage->second.limit;
  return is_full ? &usage->second : nullptr;
}

bool WorkerShard::is_stalled(Queue& queue, Share share) const {
  const Usage* const usage = usage_if_full(queue, share);
  return queue[share.lane].stalled ||
         (usage != nullptr &&
          std::chrono::steady_clock::now() - usage->last_progress >= limits_.stall);
}

/// Makes sure of a thread for one more job, and returns whether there is any.
bool WorkerShard::start_threads() {
  if (!watcher_) {
    storage::resume_own_identity();
    auto started = BackgroundJob::start("stall-watch", [this] { watch_for_stalls(); });
    if (!started) {
      return false;
    }
    watcher_ = std::move(*started);
  }
  if (running_ >= threads_.size() && threads_.size() < limits_.threads) {
    storage::resume_own_identity();
    if (auto started = BackgroundJob::start("worker", [this] { work(); })) {
      threads_.push_back(std::move(*started));
    }
  }
  return !threads_.empty();  // At a limit on threads, those that exist will have to do.
}

void WorkerShard::submit(std::uint64_t queue_id, OnStall on_stall, Job job, Share share) {
  std::unique_lock lock(mutex_);
  const auto known = queues_.find(queue_id);
  const bool is_blocked =
      known != queues_.end() && (known->second.waiting >= limits_.waiting_per_queue ||
                                 (on_stall == OnStall::cancel && is_stalled(known->second, share)));
  if (closed_ || is_blocked || !start_threads()) {
    lock.unlock();
    return job(Disposition::cancel);
  }
  const auto place = queues_.try_emplace(known, queue_id);
  Queue& queue = place->second;
  LaneState& lane = queue[share.lane];
  if (lane.jobs.empty()) {
    lane.last_progress = std::chrono::steady_clock::now();
  }
  lane.jobs[share.key].push_back({std::move(job), on_stall, share});
  ++queue.waiting;
  ++queued_;
  const auto usage = queue.shares.find(share.key);
  const bool has_risen = usage != queue.shares.end() &&
                         std::exchange(usage->second.limit, share.running) < share.running;
  const bool has_begun = advance(place, share.lane);
  const bool have_more_begun = has_risen && advance_all(place);
  if (needs_watching() && !watching_) {
    watch_needed_.notify_one();
  }
  if (has_begun || have_more_begun) {
    const bool wakes = should_wake_a_thread();
    lock.unlock();
    if (wakes) {
      work_arrived_.notify_one();
    }
  }
}

/// Makes a job of the queue ready, if one may begin. The lanes take turns.
bool WorkerShard::advance(Queues::iterator queue) {
  const Lane last = queue->second.last_lane;
  return advance(queue, last == Lane::data ? Lane::metadata : Lane::data) || advance(queue, last);
}

/// The same for one lane. Only keys that have jobs running are passed over, so the search is short.
bool WorkerShard::advance(Queues::iterator place, Lane which) {
  Queue& queue = place->second;
  LaneState& lane = queue[which];
  claim_places(place, which);
  auto next = lane.jobs.upper_bound(lane.last_key);
  for (std::size_t left = has_room(queue, lane) ? lane.jobs.size() : 0; left > 0; --left, ++next) {
    next = next == lane.jobs.end() ? lane.jobs.begin() : next;
    auto& [key, jobs] = *next;
    if (usage_if_full(queue, jobs.front().share) != nullptr) {
      continue;
    }
    Usage& usage =
        queue.shares.try_emplace(key, Usage{.limit = jobs.back().share.running}).first->second;
    ++usage.running;
    usage.last_progress = lane.last_progress = std::chrono::steady_clock::now();
    ready_.push_back({place, std::move(jobs.front().job), jobs.front().share});
    lane.last_key = key;
    if (jobs.pop_front(); jobs.empty()) {
      lane.jobs.erase(next);
    }
    lane.stalled = false;
    ++lane.running;
    queue.last_lane = which;
    --queue.waiting;
    ++running_;
    --queued_;
    return true;
  }
  return false;
}

/// Makes ready every job of the queue that may begin, short of the pool's last place. Returns
/// whether there was any.
bool WorkerShard::advance_all(Queues::iterator queue) {
  bool any = false;
  while (queue->second.waiting > 0 && running_ + 1 < limits_.running && start_threads() &&
         advance(queue)) {
    any = true;
  }
  return any;
}

/// Offers the freed capacity to the waiting queues, round robin.
void WorkerShard::finish(Queues::iterator queue, Share share) {
  const std::uint64_t freed = queue->first;
  --running_;
  if (Usage& usage = queue->second.shares.at(share.key); --usage.running == 0) {
    queue->second.shares.erase(share.key);
  } else {
    usage.last_progress = std::chrono::steady_clock::now();
  }
  LaneState& lane = queue->second[share.lane];
  lane.stalled = false;
  --lane.running;
  if (queue->second.is_unused()) {
    queues_.erase(queue);
  }
  auto next = queues_.upper_bound(last_served_);
  for (std::size_t left = queues_.size(); left > 0 && queued_ > 0; --left, ++next) {
    next = next == queues_.end() ? queues_.begin() : next;
    if (advance(next)) {
      last_served_ = next->first;
      // The job that ended had a place in its lane and one in its share, whose limit may be new.
      if (next->first == freed) {
        (void)advance_all(next);
      }
    }
  }
}

void WorkerShard::close() {
  // Destroyed after the lock is released.
  std::vector<decltype(LaneState::jobs)> dropped;
  std::deque<Ready> not_started;
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (auto& [queue_id, queue] : queues_) {
    for (LaneState& lane : queue.lanes) {
      dropped.emplace_back().swap(lane.jobs);
    }
    queue.waiting = 0;
  }
  not_started.swap(ready_);
  running_ -= not_started.size();
  queued_ = 0;
  work_arrived_.notify_all();
  watch_needed_.notify_all();
}

bool WorkerShard::await_end(TimePoint deadline) {
  std::unique_lock lock(mutex_);
  return work_ended_.wait_until(lock, deadline, [this] { return running_ == 0; });
}

/// One thread is woken at a time, and it wakes the next before it begins a job. So no job waits
/// behind one that blocks, and a burst of short jobs does not wake a thread for each.
bool WorkerShard::should_wake_a_thread() {
  constexpr Duration kOverdue = std::chrono::milliseconds(1);
  if (ready_.empty() || poller_is_free_.exchange(false) || sleepers_ == 0) {
    return false;
  }
  const TimePoint now = std::chrono::steady_clock::now();
  if (now < wake_requested_ + kOverdue) {
    return false;
  }
  wake_requested_ = now;
  return true;
}

void WorkerShard::work() {
  const storage::IdentityKeeper keeper;
  std::unique_lock lock(mutex_);
  while (true) {
    while (!closed_ && ready_.empty()) {
      ++sleepers_;
      work_arrived_.wait(lock);
      --sleepers_;
      wake_requested_ = TimePoint::min();
    }
    if (closed_) {
      return;
    }
    Ready next = std::move(ready_.front());
    ready_.pop_front();
    const bool wakes = should_wake_a_thread();
    lock.unlock();
    if (wakes) {
      work_arrived_.notify_one();
    }
    if (!next.share.takes_any_identity) {
      storage::resume_own_identity();
    }
    next.job(Disposition::run);
    next.job = {};
    lock.lock();
    finish(next.queue, next.share);
    if (running_ == 0 && closed_) {
      work_ended_.notify_all();
    }
    if (ready_.empty() && !is_polling_ && !closed_) {
      poll_for_work(lock);
    }
  }
}

/// Polls briefly before sleeping. A client that makes one call after another then pays for no
/// wake-up, and finds a warm CPU cache.
void WorkerShard::poll_for_work(std::unique_lock<std::mutex>& lock) {
  const TimePoint began = std::chrono::steady_clock::now();
  if (!polling_.allows(began)) {
    return;
  }
  is_polling_ = true;
  poller_is_free_ = true;
  lock.unlock();
  TimePoint now = began;
  while (poller_is_free_ && now - began < PollingPolicy::kWindow) {
    std::this_thread::yield();
    now = std::chrono::steady_clock::now();
  }
  lock.lock();
  is_polling_ = false;
  polling_.record(began, now, !poller_is_free_.exchange(false));
}

void WorkerShard::take_stalled_jobs(Queue& queue, std::vector<Job>& cancelled) {
  const TimePoint long_ago = std::chrono::steady_clock::now() - limits_.stall;
  for (LaneState& lane : queue.lanes) {
    lane.stalled = lane.stalled ||
                   (!lane.jobs.empty() && lane.last_progress <= long_ago && !has_room(queue, lane));
    for (auto& [key, jobs] : lane.jobs) {
      for (Waiting& waiting : std::exchange(jobs, {})) {
        if (waiting.on_stall == OnStall::wait || !is_stalled(queue, waiting.share)) {
          jobs.push_back(std::move(waiting));
        } else {
          cancelled.push_back(std::move(waiting.job));
          --queue.waiting;
        }
      }
    }
    std::erase_if(lane.jobs, [](const auto& entry) { return entry.second.empty(); });
  }
}

/// Cancels the jobs of stalled lanes. This cannot be left to submit(): the waiting jobs may hold
/// the credits that new calls need in order to arrive.
void WorkerShard::watch_for_stalls() {
  std::unique_lock lock(mutex_);
  while (!closed_) {
    watching_ = false;
    watch_needed_.wait(lock, [this] { return closed_ || needs_watching(); });
    watching_ = true;
    watch_needed_.wait_for(lock, limits_.stall / 4, [this] { return closed_; });

    std::vector<Job> cancelled;
    for (auto queue = queues_.begin(); queue != queues_.end(); ++queue) {
      review_claims(queue);
      take_stalled_jobs(queue->second, cancelled);
    }
    queued_ -= cancelled.size();
    std::erase_if(queues_, [](const auto& queue) { return queue.second.is_unused(); });
    lock.unlock();
    for (const Job& job : cancelled) {
      job(Disposition::cancel);
    }
    cancelled.clear();
    lock.lock();
  }
}

}  // namespace rpcrdma::server
