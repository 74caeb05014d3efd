#pragma once

#include <mutex>
#include <utility>
#include <vector>

#include "rpcrdma/function.hpp"

namespace rpcrdma::storage {

/// Something that happens once, and that calls wait for without a thread. Thread-safe.
class Wakeup {
 public:
  /// Runs `task`, which must not block, on the thread that calls fire(), or here if one has.
  void then(Task task) {
    std::unique_lock lock(mutex_);
    if (has_fired_) {
      lock.unlock();
      task();
    } else {
      tasks_.push_back(std::move(task));
    }
  }

  void fire() {
    std::unique_lock lock(mutex_);
    has_fired_ = true;
    const std::vector<Task> tasks = std::exchange(tasks_, {});
    lock.unlock();
    for (const Task& task : tasks) {
      task();
    }
  }

 private:
  std::mutex mutex_;
  bool has_fired_ = false;
  std::vector<Task> tasks_;
};

}  // namespace rpcrdma::storage
