#pragma once

#include <optional>
#include <vector>

#include "client/core/types.hpp"

namespace rpcrdma::client {

/// What one owner holds in one file, split and merged as fcntl(2) describes.
class LockSet {
 public:
  /// Replaces whatever it overlaps.
  void add(Lock lock);
  void remove(LockRange range);

  /// The first of these that keeps another owner from having `wanted`.
  std::optional<Lock> conflict_with(Lock wanted) const;

  /// In order, and none overlapping.
  const std::vector<Lock>& all() const noexcept { return locks_; }
  bool empty() const noexcept { return locks_.empty(); }

 private:
  std::vector<Lock> locks_;
};

}  // namespace rpcrdma::client
