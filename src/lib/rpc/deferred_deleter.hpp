#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::rpc {

/// Holds objects that are finished with until the next turn of the loop. They are usually found to
/// be finished inside their own callbacks, where they cannot be destroyed.
class DeferredDeleter {
 public:
  explicit DeferredDeleter(Scheduler& scheduler) : next_turn_(scheduler) {}

  void delete_later(std::shared_ptr<void> object) {
    objects_.push_back(std::move(object));
    if (!next_turn_.armed()) {
      next_turn_.start({}, [this] { std::exchange(objects_, {}); });
    }
  }

 private:
  std::vector<std::shared_ptr<void>> objects_;
  Timer next_turn_;
};

}  // namespace rpcrdma::rpc
