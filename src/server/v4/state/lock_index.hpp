#pragma once

#include <algorithm>
#include <bit>
#include <compare>
#include <cstdint>
#include <set>

#include "nfs/common/ranges.hpp"

namespace rpcrdma::server::v4::state {

struct OwnerLocks;

/// The locks of all owners on one file, by position. Shared locks overlap, so no one order finds
/// those that reach a byte. Locks are therefore grouped by the logarithm of their length, which
/// bounds how far before that byte a member can start.
class LockIndex {
 public:
  void insert(const nfs::RangeLock& lock, const OwnerLocks& owner) {
    locks_.insert(entry_for(lock, owner));
  }
  void erase(const nfs::RangeLock& lock, const OwnerLocks& owner) {
    locks_.erase(entry_for(lock, owner));
  }

  std::size_t size() const noexcept { return locks_.size(); }
  bool empty() const noexcept { return locks_.empty(); }

  /// Gives `stops` each lock that may conflict with `wanted`, and its owner, until it returns true.
  /// Besides those that do, these are locks that end less than their own length before it.
  template <typename Stops>
  void search(const nfs::RangeLock& wanted, Stops stops) const {
    const unsigned groups = wanted.is_exclusive() ? 2 * kWidths : kWidths;
    for (auto next = locks_.begin(); next != locks_.end() && next->group < groups;) {
      const unsigned group = next->group;
      const unsigned width = group % kWidths;
      const std::uint64_t reach = width == 0 ? 0 : ~std::uint64_t{0} >> (64 - width);
      const auto kind = group < kWidths ? nfs::LockKind::exclusive : nfs::LockKind::shared;
      next = locks_.lower_bound({group, wanted.range.first - std::min(wanted.range.first, reach)});
      for (; next != locks_.end() && next->group == group && next->first <= wanted.range.last;
           ++next) {
        if (stops(nfs::RangeLock{{next->first, next->last}, kind}, *next->owner)) {
          return;
        }
      }
      next = locks_.lower_bound({group + 1});
    }
  }

 private:
  /// How many bit widths the distance from a first to a last byte can have.
  static constexpr unsigned kWidths = 65;

  struct Entry {
    unsigned group = 0;  ///< The width, plus kWidths for a shared lock.
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    const OwnerLocks* owner = nullptr;

    auto operator<=>(const Entry&) const = default;
  };

  static Entry entry_for(const nfs::RangeLock& lock, const OwnerLocks& owner) {
    const auto [first, last] = lock.range;
    const auto width = static_cast<unsigned>(std::bit_width(last - first));
    return {lock.is_exclusive() ? width : kWidths + width, first, last, &owner};
  }

  std::set<Entry> locks_;
};

}  // namespace rpcrdma::server::v4::state
