#include "server/v4/state/range_set.hpp"

namespace rpcrdma::server::v4 {

void RangeSet::lock(const RangeLock& wanted) {
  unlock(wanted.range);
  RangeLock merged = wanted;
  if (const auto before = locks_.find(wanted.range.first - 1);
      wanted.range.first > 0 && before != locks_.end() &&
      before->second.exclusive == wanted.exclusive) {
    merged.range.first = before->second.range.first;
    locks_.erase(before);
  }
  if (const auto after = locks_.upper_bound(wanted.range.last);
      after != locks_.end() && after->second.range.first == wanted.range.last + 1 &&
      after->second.exclusive == wanted.exclusive) {
    merged.range.last = after->second.range.last;
    locks_.erase(after);
  }
  locks_[merged.range.last] = merged;
}

void RangeSet::unlock(const ByteRange& range) {
  for (const RangeLock& held : within(range)) {
    locks_.erase(held.range.last);
    if (held.range.first < range.first) {
      locks_[range.first - 1] = {{held.range.first, range.first - 1}, held.exclusive};
    }
    if (held.range.last > range.last) {
      locks_[held.range.last] = {{range.last + 1, held.range.last}, held.exclusive};
    }
  }
}

std::optional<RangeLock> RangeSet::conflict_with(const RangeLock& wanted) const {
  for (auto held = locks_.lower_bound(wanted.range.first);
       held != locks_.end() && held->second.range.overlaps(wanted.range); ++held) {
    if (wanted.exclusive || held->second.exclusive) {
      return held->second;
    }
  }
  return std::nullopt;
}

std::vector<RangeLock> RangeSet::within(const ByteRange& range) const {
  std::vector<RangeLock> found;
  for (auto held = locks_.lower_bound(range.first);
       held != locks_.end() && held->second.range.overlaps(range); ++held) {
    found.push_back(held->second);
  }
  return found;
}

bool RangeSet::would_split(const ByteRange& range) const {
  const auto held = locks_.upper_bound(range.last);
  return held != locks_.end() && held->second.range.first < range.first;
}

}  // namespace rpcrdma::server::v4
