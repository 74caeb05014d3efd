#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "nfs/common/ranges.hpp"

namespace rpcrdma::nfs {

/// One owner's locks on one file. They split and merge as those of fcntl(2) do.
class LockSet {
 public:
  /// The most ranges that one change adds.
  static constexpr std::size_t kMaxGrowth = 2;

  /// Replaces whatever is held of that range.
  void add(const RangeLock& wanted);
  void remove(const LockRange& range);

  /// The first lock here that conflicts with another owner's `wanted`.
  std::optional<RangeLock> conflict_with(const RangeLock& wanted) const;

  /// In order, and none overlapping.
  std::vector<RangeLock> all() const { return within({}); }

  /// The locks that overlap the range, whole and in order: the first `most` of them.
  std::vector<RangeLock> within(const LockRange& range, std::size_t most = SIZE_MAX) const;

  /// Whether unlocking the range would cut one lock in two.
  bool would_split(const LockRange& range) const;

  std::size_t size() const noexcept { return locks_.size(); }
  bool empty() const noexcept { return locks_.empty(); }

 private:
  using Locks = std::map<std::uint64_t, RangeLock>;  ///< By last byte.

  Locks locks_;
};

}  // namespace rpcrdma::nfs
