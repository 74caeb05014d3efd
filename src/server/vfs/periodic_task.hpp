#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "rpcrdma/function.hpp"
#include "support/executor.hpp"

namespace rpcrdma::storage {

/// A periodic task, on a thread that exists only while there is work. Each export has its own, so a
/// stuck file system holds up no other. Declare it after everything that its step uses.
class PeriodicTask {
 public:
  /// `step` runs after each pause, until it returns false for "nothing is left".
  PeriodicTask(std::chrono::milliseconds pause, Function<bool()> step)
      : pause_(pause), step_(std::move(step)) {}
  PeriodicTask(const PeriodicTask&) = delete;
  PeriodicTask& operator=(const PeriodicTask&) = delete;
  ~PeriodicTask() { stop(); }

  /// Has the step run at least once more. Do not call it while acting as a caller: a thread
  /// inherits its identity.
  void request();

  /// Waits for a step that is running. None runs afterwards.
  void stop();

  /// A long step should give up when this is true.
  bool stopping() const noexcept { return stopping_; }

 private:
  void run();

  std::chrono::milliseconds pause_;
  Function<bool()> step_;
  std::mutex mutex_;
  std::condition_variable stop_;
  std::atomic<bool> stopping_ = false;
  bool requested_ = false;
  bool running_ = false;
  BackgroundJob job_;
};

}  // namespace rpcrdma::storage
