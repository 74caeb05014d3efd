#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "server/filecache/held_files.hpp"

namespace rpcrdma::server::v4 {

using storage::ByteRange;
using storage::RangeLock;

/// One owner's locks on one file. They split and merge as those of fcntl(2) do.
class RangeSet {
 public:
  /// The most ranges that one change adds.
  static constexpr std::size_t kMaxGrowth = 2;

  /// Replaces whatever is held of that range.
  void lock(const RangeLock& wanted);
  void unlock(const ByteRange& range);

  /// The first lock here that keeps `wanted` from another owner.
  std::optional<RangeLock> conflict_with(const RangeLock& wanted) const;

  /// Those that overlap the range, whole and in order.
  std::vector<RangeLock> within(const ByteRange& range = {}) const;

  /// Whether unlocking the range would cut one lock in two.
  bool would_split(const ByteRange& range) const;

  std::size_t size() const noexcept { return locks_.size(); }
  bool empty() const noexcept { return locks_.empty(); }

 private:
  using Locks = std::map<std::uint64_t, RangeLock>;  ///< By last byte.

  Locks locks_;
};

}  // namespace rpcrdma::server::v4
