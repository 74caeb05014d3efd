#pragma once

#include <deque>
#include <utility>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::rpc {

/// Runs the handlers of operations that failed at once. A handler may not run inside the function
/// that it was passed to, and unlike a posted task it must not run after its client or server has
/// gone.
class DeferredErrors {
 public:
  explicit DeferredErrors(Scheduler& scheduler) : next_turn_(scheduler) {}

  void add(Task handler) {
    handlers_.push_back(std::move(handler));
    if (!next_turn_.armed()) {
      // Run only the handlers that are queued by then, so that a handler that retries cannot hold
      // the loop.
      next_turn_.start({}, [this] {
        for (std::size_t left = handlers_.size(); left > 0 && !handlers_.empty(); --left) {
          run_first();
        }
      });
    }
  }

  void run_all() {
    while (!handlers_.empty()) {
      run_first();
    }
    next_turn_.cancel();
  }

 private:
  void run_first() {
    const Task handler = std::move(handlers_.front());
    handlers_.pop_front();
    handler();
  }

  std::deque<Task> handlers_;
  Timer next_turn_;
};

}  // namespace rpcrdma::rpc
