#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "rpcrdma/function.hpp"

namespace rpcrdma {

/// Runs short blocking tasks on a bounded number of background jobs, which end when the queue is
/// empty. Any thread may use it. Tasks go on after it is destroyed, so they own all that they use.
class WorkQueue {
 public:
  enum class Place : std::uint8_t { back, front };

  WorkQueue(const char* name, std::size_t max_threads);

  /// If no thread is running and none can be started, the task runs here.
  void push(Task task, Place place = Place::back);

  /// Returns once every task has run and been destroyed, or after `timeout`.
  void drain(std::chrono::nanoseconds timeout);

 private:
  struct State;

  const char* name_;
  std::size_t max_threads_;
  std::shared_ptr<State> state_;
};

}  // namespace rpcrdma
