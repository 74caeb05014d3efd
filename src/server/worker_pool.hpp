#pragma once

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "rpcrdma/function.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::server {

/// Threads for work that blocks. They start as they are needed, and take tasks in order.
/// One thread owns the pool.
class WorkerPool {
 public:
  WorkerPool(std::size_t max_threads, std::size_t max_queued);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;

  /// Drops the queued tasks, and waits for the running ones however long they take.
  ~WorkerPool();

  /// Whether submit() may be called: the queue is not full, and there is a thread to serve it.
  bool make_room();
  void submit(Task task);

  /// Drops the queued tasks and takes no more. Returns false if some still run after `patience`.
  bool drain(Duration patience);

 private:
  void work();

  const std::size_t max_threads_;
  const std::size_t max_queued_;
  std::vector<std::thread> threads_;

  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable work_ended_;
  std::deque<Task> queue_;
  std::size_t running_ = 0;
  bool closed_ = false;
};

}  // namespace rpcrdma::server
