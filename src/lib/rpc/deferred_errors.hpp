#pragma once

#include <deque>
#include <utility>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::rpc {

/// The handlers of what was refused at once. They may not run inside the function that they were
/// passed to, and unlike posted tasks they must not run after their client or server has gone.
class Refusals {
 public:
  explicit Refusals(Scheduler& scheduler) : next_turn_(scheduler) {}

  void add(Task tell) {
    untold_.push_back(std::move(tell));
    if (!next_turn_.armed()) {
      // Only those that are there by then, so a handler that tries again cannot hold the loop.
      next_turn_.start({}, [this] {
        for (std::size_t left = untold_.size(); left > 0 && !untold_.empty(); --left) {
          tell_first();
        }
      });
    }
  }

  void tell_all() {
    while (!untold_.empty()) {
      tell_first();
    }
    next_turn_.cancel();
  }

 private:
  void tell_first() {
    const Task tell = std::move(untold_.front());
    untold_.pop_front();
    tell();
  }

  std::deque<Task> untold_;
  Timer next_turn_;
};

}  // namespace rpcrdma::rpc
