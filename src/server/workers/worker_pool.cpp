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

bool WorkerPool::has_room(const Queue& queue) const {
  return queue.running < limits_.running_per_queue &&
         running_ < (queue.running == 0 ? limits_.threads : limits_.running);
}

const WorkerPool::Usage* WorkerPool::usage_if_full(const Queue& queue, Share share) {
  const auto usage = queue.shares.find(share.key);
  const bool is_full = usage != queue.shares.end() && usage->second.running >= share.running;
  return is_full ? &usage->second : nullptr;
}

bool WorkerPool::is_stalled(const Queue& queue, Share share) const {
  const Usage* const usage = usage_if_full(queue, share);
  return queue.stalled ||
         (usage != nullptr &&
          std::chrono::steady_clock::now() - usage->last_progress >= limits_.stall);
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

void WorkerPool::submit(std::uint64_t queue_id, OnStall on_stall, Job job, Share share) {
  std::unique_lock lock(mutex_);
  const auto known = queues_.find(queue_id);
  const bool is_blocked =
      known != queues_.end() && (known->second.jobs.size() >= limits_.waiting_per_queue ||
                                 (on_stall == OnStall::cancel && is_stalled(known->second, share)));
  if (closed_ || is_blocked || !start_threads()) {
    lock.unlock();
    return job(Disposition::cancel);
  }
  const auto place = queues_.try_emplace(known, queue_id);
  Queue& queue = place->second;
  queue.jobs.push_back({std::move(job), on_stall, share});
  ++queued_;
  if (advance(place)) {
    const bool wakes = should_wake_a_thread();
    lock.unlock();
    if (wakes) {
      work_arrived_.notify_one();
    }
    return;
  }
  if (queue.jobs.size() == 1) {
    queue.last_progress = std::chrono::steady_clock::now();
  }
  if (!watching_) {
    watch_needed_.notify_one();
  }
}

/// Makes the queue's first job that may begin ready, and returns whether there was one.
bool WorkerPool::advance(Queues::iterator queue) {
  std::deque<Waiting>& jobs = queue->second.jobs;
  const auto may_begin = [&](const Waiting& waiting) {
    return usage_if_full(queue->second, waiting.share) == nullptr;
  };
  const auto next = has_room(queue->second) ? std::ranges::find_if(jobs, may_begin) : jobs.end();
  if (next == jobs.end()) {
    return false;
  }
  Usage& usage = queue->second.shares[next->share.key];
  ready_.push_back({queue, std::move(next->job), next->share.key});
  jobs.erase(next);
  ++usage.running;
  usage.last_progress = queue->second.last_progress = std::chrono::steady_clock::now();
  queue->second.stalled = false;
  ++queue->second.running;
  ++running_;
  --queued_;
  return true;
}

/// Offers the freed capacity to the waiting queues, round robin.
void WorkerPool::finish(Queues::iterator queue, std::uint64_t share_key) {
  --running_;
  if (Usage& usage = queue->second.shares.at(share_key); --usage.running == 0) {
    queue->second.shares.erase(share_key);
  } else {
    usage.last_progress = std::chrono::steady_clock::now();
  }
  queue->second.stalled = false;
  if (--queue->second.running == 0 && queue->second.jobs.empty()) {
    queues_.erase(queue);
  }
  auto next = queues_.upper_bound(last_served_);
  for (std::size_t left = queues_.size(); left > 0 && queued_ > 0; --left, ++next) {
    next = next == queues_.end() ? queues_.begin() : next;
    if (advance(next)) {
      last_served_ = next->first;
    }
  }
}

bool WorkerPool::drain(Duration timeout) {
  // Destroyed after the lock is released.
  std::vector<std::deque<Waiting>> dropped;
  std::deque<Ready> not_started;
  std::unique_lock lock(mutex_);
  closed_ = true;
  for (auto& [queue_id, queue] : queues_) {
    dropped.emplace_back().swap(queue.jobs);
  }
  not_started.swap(ready_);
  running_ -= not_started.size();
  queued_ = 0;
  work_arrived_.notify_all();
  watch_needed_.notify_all();
  return work_ended_.wait_for(lock, timeout, [this] { return running_ == 0; });
}

/// One thread is woken at a time, and it wakes the next before it begins a job. So no job waits
/// behind one that blocks, and a burst of short jobs does not wake a thread for each.
bool WorkerPool::should_wake_a_thread() {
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

void WorkerPool::work() {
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
    next.job(Disposition::run);
    next.job = {};
    lock.lock();
    finish(next.queue, next.share_key);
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
void WorkerPool::poll_for_work(std::unique_lock<std::mutex>& lock) {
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

/// Cancels the jobs of stalled queues. This cannot be left to submit(): the waiting jobs may hold
/// the credits that new calls need in order to arrive.
void WorkerPool::watch_for_stalls() {
  std::unique_lock lock(mutex_);
  while (!closed_) {
    watching_ = false;
    watch_needed_.wait(lock, [this] { return closed_ || queued_ > 0; });
    watching_ = true;
    watch_needed_.wait_for(lock, limits_.stall / 4, [this] { return closed_; });

    std::vector<Job> cancelled;
    const TimePoint long_ago = std::chrono::steady_clock::now() - limits_.stall;
    for (auto& [queue_id, queue] : queues_) {
      queue.stalled = queue.stalled ||
                      (!queue.jobs.empty() && queue.last_progress <= long_ago && !has_room(queue));
      for (Waiting& waiting : std::exchange(queue.jobs, {})) {
        if (waiting.on_stall == OnStall::wait || !is_stalled(queue, waiting.share)) {
          queue.jobs.push_back(std::move(waiting));
        } else {
          cancelled.push_back(std::move(waiting.job));
        }
      }
    }
    queued_ -= cancelled.size();
    std::erase_if(queues_, [](auto& queue) {
      return queue.second.running == 0 && queue.second.jobs.empty();
    });
    lock.unlock();
    for (const Job& job : cancelled) {
      job(Disposition::cancel);
    }
    cancelled.clear();
    lock.lock();
  }
}

}  // namespace rpcrdma::server
