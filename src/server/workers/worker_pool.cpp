#include "server/workers/worker_pool.hpp"

#include <algorithm>
#include <utility>

namespace rpcrdma::server {

WorkerPool::~WorkerPool() {
  drain(Duration::zero());
  for (BackgroundJob& thread : threads_) {
    thread.wait();
  }
  watcher_.wait();
}

bool WorkerPool::has_room(const Lane& lane) const {
  return lane.running < limits_.running_per_lane &&
         running_ < (lane.running == 0 ? limits_.threads : limits_.running);
}

const WorkerPool::Usage* WorkerPool::usage_if_full(const Lane& lane, Share share) {
  const auto usage = lane.shares.find(share.key);
  const bool is_full = usage != lane.shares.end() && usage->second.running >= share.running;
  return is_full ? &usage->second : nullptr;
}

bool WorkerPool::is_stalled(const Lane& lane, Share share) const {
  const Usage* const usage = usage_if_full(lane, share);
  return lane.stalled ||
         (usage != nullptr && std::chrono::steady_clock::now() - usage->moved >= limits_.stall);
}

/// Makes sure of a thread for one more job, and returns whether there is any.
bool WorkerPool::start_threads() {
  if (!watcher_) {
    auto started = BackgroundJob::start("stall-watch", [this] { watch_for_stalls(); });
    if (!started) {
      return false;
    }
    watcher_ = std::move(*started);
  }
  if (running_ >= threads_.size() && threads_.size() < limits_.threads) {
    if (auto started = BackgroundJob::start("worker", [this] { work(); })) {
      threads_.push_back(std::move(*started));
    }
  }
  return !threads_.empty();  // At a limit on threads, those that exist will have to do.
}

void WorkerPool::submit(std::uint64_t number, Patience patience, Job job, Share share) {
  std::unique_lock lock(mutex_);
  const auto known = lanes_.find(number);
  const bool is_blocked =
      known != lanes_.end() &&
      (known->second.queue.size() >= limits_.queued_per_lane ||
       (patience == Patience::until_stalled && is_stalled(known->second, share)));
  if (closed_ || is_blocked || !start_threads()) {
    lock.unlock();
    return job(Turn::give_up);
  }
  const auto place = lanes_.try_emplace(known, number);
  Lane& lane = place->second;
  lane.queue.push_back({std::move(job), patience, share});
  ++queued_;
  if (advance(place)) {
    const bool wakes = should_wake_a_thread();
    lock.unlock();
    if (wakes) {
      work_arrived_.notify_one();
    }
    return;
  }
  if (lane.queue.size() == 1) {
    lane.moved = std::chrono::steady_clock::now();
  }
  if (!watching_) {
    watch_needed_.notify_one();
  }
}

/// Makes the lane's first job that may begin ready, and returns whether there was one.
bool WorkerPool::advance(Lanes::iterator lane) {
  std::deque<Waiting>& queue = lane->second.queue;
  const auto may_begin = [&](const Waiting& waiting) {
    return usage_if_full(lane->second, waiting.share) == nullptr;
  };
  const auto next = has_room(lane->second) ? std::ranges::find_if(queue, may_begin) : queue.end();
  if (next == queue.end()) {
    return false;
  }
  Usage& usage = lane->second.shares[next->share.key];
  ready_.push_back({lane, std::move(next->job), next->share.key});
  queue.erase(next);
  ++usage.running;
  usage.moved = lane->second.moved = std::chrono::steady_clock::now();
  lane->second.stalled = false;
  ++lane->second.running;
  ++running_;
  --queued_;
  return true;
}

/// Gives the room that has come free to the waiting lanes in turn.
void WorkerPool::finish(Lanes::iterator lane, std::uint64_t share_key) {
  --running_;
  if (Usage& usage = lane->second.shares.at(share_key); --usage.running == 0) {
    lane->second.shares.erase(share_key);
  } else {
    usage.moved = std::chrono::steady_clock::now();
  }
  lane->second.stalled = false;
  if (--lane->second.running == 0 && lane->second.queue.empty()) {
    lanes_.erase(lane);
  }
  auto next = lanes_.upper_bound(last_served_);
  for (std::size_t left = lanes_.size(); left > 0 && queued_ > 0; --left, ++next) {
    next = next == lanes_.end() ? lanes_.begin() : next;
    if (advance(next)) {
      last_served_ = next->first;
    }
  }
}

bool WorkerPool::drain(Duration patience) {
  // Destroyed after the lock is released.
  std::vector<std::deque<Waiting>> dropped;
  std::deque<Ready> unbegun;
  std::unique_lock lock(mutex_);
  closed_ = true;
  for (auto& [number, lane] : lanes_) {
    dropped.emplace_back().swap(lane.queue);
  }
  unbegun.swap(ready_);
  running_ -= unbegun.size();
  queued_ = 0;
  work_arrived_.notify_all();
  watch_needed_.notify_all();
  return work_ended_.wait_for(lock, patience, [this] { return running_ == 0; });
}

/// One thread is sent for at a time, and it sends for the next before it begins a job. So no job
/// waits behind one that blocks, and a burst of short ones does not wake a thread for each.
bool WorkerPool::should_wake_a_thread() {
  constexpr Duration kOverdue = std::chrono::milliseconds(1);
  if (ready_.empty() || looker_is_free_.exchange(false) || sleepers_ == 0) {
    return false;
  }
  const TimePoint now = std::chrono::steady_clock::now();
  if (now < summoned_ + kOverdue) {
    return false;
  }
  summoned_ = now;
  return true;
}

void WorkerPool::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    while (!closed_ && ready_.empty()) {
      ++sleepers_;
      work_arrived_.wait(lock);
      --sleepers_;
      summoned_ = TimePoint::min();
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
    next.job(Turn::run);
    next.job = {};
    lock.lock();
    finish(next.lane, next.share_key);
    if (running_ == 0 && closed_) {
      work_ended_.notify_all();
    }
    if (ready_.empty() && !looking_ && !closed_) {
      look_for_work(lock);
    }
  }
}

/// A client that makes one call after another then pays for no wake-up, and finds a warm cache.
void WorkerPool::look_for_work(std::unique_lock<std::mutex>& lock) {
  const TimePoint began = std::chrono::steady_clock::now();
  if (!polling_.allows(began)) {
    return;
  }
  looking_ = true;
  looker_is_free_ = true;
  lock.unlock();
  TimePoint now = began;
  while (looker_is_free_ && now - began < PollingPolicy::kWindow) {
    std::this_thread::yield();
    now = std::chrono::steady_clock::now();
  }
  lock.lock();
  looking_ = false;
  polling_.record(began, now, !looker_is_free_.exchange(false));
}

/// It cannot be left to submit(): the waiting jobs may be what keeps new ones from arriving.
void WorkerPool::watch_for_stalls() {
  std::unique_lock lock(mutex_);
  while (!closed_) {
    watching_ = false;
    watch_needed_.wait(lock, [this] { return closed_ || queued_ > 0; });
    watching_ = true;
    watch_needed_.wait_for(lock, limits_.stall / 4, [this] { return closed_; });

    std::vector<Job> given_up;
    const TimePoint long_ago = std::chrono::steady_clock::now() - limits_.stall;
    for (auto& [number, lane] : lanes_) {
      lane.stalled =
          lane.stalled || (!lane.queue.empty() && lane.moved <= long_ago && !has_room(lane));
      for (Waiting& waiting : std::exchange(lane.queue, {})) {
        if (waiting.patience == Patience::endless || !is_stalled(lane, waiting.share)) {
          lane.queue.push_back(std::move(waiting));
        } else {
          given_up.push_back(std::move(waiting.job));
        }
      }
    }
    queued_ -= given_up.size();
    std::erase_if(lanes_,
                  [](auto& lane) { return lane.second.running == 0 && lane.second.queue.empty(); });
    lock.unlock();
    for (const Job& job : given_up) {
      job(Turn::give_up);
    }
    given_up.clear();
    lock.lock();
  }
}

}  // namespace rpcrdma::server
