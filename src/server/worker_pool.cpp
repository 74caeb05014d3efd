#include "server/worker_pool.hpp"

#include <pthread.h>

#include <system_error>

namespace rpcrdma::server {

WorkerPool::WorkerPool(std::size_t max_threads, std::size_t max_queued)
    : max_threads_(max_threads), max_queued_(max_queued) {}

WorkerPool::~WorkerPool() {
  drain(Duration::zero());
  for (std::thread& thread : threads_) {
    thread.join();
  }
}

bool WorkerPool::make_room() {
  std::unique_lock lock(mutex_);
  if (closed_ || queue_.size() >= max_queued_) {
    return false;
  }
  const bool all_busy = running_ + queue_.size() >= threads_.size();
  lock.unlock();
  if (all_busy && threads_.size() < max_threads_) {
    try {
      threads_.emplace_back([this] { work(); });
    } catch (const std::system_error&) {
      return !threads_.empty();  // At a limit on threads, those that exist will have to do.
    }
  }
  return true;
}

void WorkerPool::submit(Task task) {
  {
    const std::lock_guard lock(mutex_);
    queue_.push_back(std::move(task));
  }
  work_arrived_.notify_one();
}

bool WorkerPool::drain(Duration patience) {
  std::deque<Task> dropped;  // Destroyed after the lock is released.
  std::unique_lock lock(mutex_);
  closed_ = true;
  dropped.swap(queue_);
  work_arrived_.notify_all();
  return work_ended_.wait_for(lock, patience, [this] { return running_ == 0; });
}

void WorkerPool::work() {
  ::pthread_setname_np(::pthread_self(), "file-worker");
  std::unique_lock lock(mutex_);
  while (true) {
    work_arrived_.wait(lock, [this] { return closed_ || !queue_.empty(); });
    if (closed_) {
      return;
    }
    Task task = std::move(queue_.front());
    queue_.pop_front();
    ++running_;
    lock.unlock();
    task();
    task = {};
    lock.lock();
    if (--running_ == 0 && closed_) {
      work_ended_.notify_all();
    }
  }
}

}  // namespace rpcrdma::server
