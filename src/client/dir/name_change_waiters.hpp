#pragma once

#include <cstddef>

#include "client/core/types.hpp"

namespace rpcrdma::client {

/// Lets operations wait for changes to names that are under way. Each inode counts those that
/// involve it, in Inode::removals, Inode::silly_removals and Inode::replacements.
class NameChangeWaiters {
 public:
  explicit NameChangeWaiters(Scheduler& scheduler) noexcept : changed_(scheduler) {}

  /// Waits until one of those counts is zero. It fails only if interrupted.
  AsyncResult<void> await_zero(const Caller& caller, const std::size_t& count);

  /// Waits for the next notify_all().
  Condition::Wait wait(Interruption* interruption) { return changed_.wait(interruption); }

  /// Call it whenever such a change ends.
  void notify_all() { changed_.notify_all(); }

 private:
  Condition changed_;
};

}  // namespace rpcrdma::client
