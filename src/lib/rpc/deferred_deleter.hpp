#pragma once

#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "lib/transport/channel.hpp"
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

  /// For an object that owns a closed channel. It also waits until the device has let go of that.
  void delete_later(std::shared_ptr<void> object, transport::Channel& channel) {
    channel.when_released([this, held = unreleased_.insert(unreleased_.end(), std::move(object))] {
      delete_later(std::move(*held));
      unreleased_.erase(held);
    });
  }

 private:
  std::list<std::shared_ptr<void>> unreleased_;
  std::vector<std::shared_ptr<void>> objects_;
  Timer next_turn_;
};

}  // namespace rpcrdma::rpc
