#include "nfs/common/lock_set.hpp"

namespace rpcrdma::nfs {

void LockSet::add(const RangeLock& wanted) {
  remove(wanted.range);
  RangeLock merged = wanted;
  if (const auto before = locks_.find(wanted.range.first - 1);
      wanted.range.first > 0 && before != locks_.end() && before->second.kind == wanted.kind) {
    merged.range.first = before->second.range.first;
    locks_.erase(before);
  }
  if (const auto after = locks_.upper_bound(wanted.range.last);
      after != locks_.end() && after->second.range.first == wanted.range.last + 1 &&
      after->second.kind == wanted.kind) {
    merged.range.last = after->second.range.last;
    locks_.erase(after);
  }
  locks_[merged.range.last] = merged;
}

void LockSet::remove(const LockRange& range) {
  for (const RangeLock& held : within(range)) {
    locks_.erase(held.range.last);
    if (held.range.first < range.first) {
      locks_[range.first - 1] = {{held.range.first, range.first - 1}, held.kind};
    }
    if (held.range.last > range.last) {
      locks_[held.range.last] = {{range.last + 1, held.range.last}, held.kind};
    }
  }
}

std::optional<RangeLock> LockSet::conflict_with(const RangeLock& wanted) const {
  for (auto held = locks_.lower_bound(wanted.range.first);
       held != locks_.end() && held->second.range.overlaps(wanted.range); ++held) {
    if (held->second.conflicts_with(wanted)) {
      return held->second;
    }
  }
  return std::nullopt;
}

std::vector<RangeLock> LockSet::within(const LockRange& range, std::size_t most) const {
  std::vector<RangeLock> found;
  for (auto held = locks_.lower_bound(range.first);
       held != locks_.end() && held->second.range.overlaps(range) && found.size() < most; ++held) {
    found.push_back(held->second);
  }
  return found;
}

bool LockSet::would_split(const LockRange& range) const {
  const auto held = locks_.upper_bound(range.last);
  return held != locks_.end() && held->second.range.first < range.first;
}

}  // namespace rpcrdma::nfs
