#include "client/locks/lock_set.hpp"

#include <algorithm>

namespace rpcrdma::client {

void LockSet::add(Lock lock) {
  for (const Lock& held : locks_) {
    if (held.kind == lock.kind && held.range.begin <= lock.range.end &&
        lock.range.begin <= held.range.end) {
      lock.range = {std::min(held.range.begin, lock.range.begin),
                    std::max(held.range.end, lock.range.end)};
    }
  }
  remove(lock.range);
  const auto next = std::ranges::find_if(
      locks_, [&](const Lock& held) { return held.range.begin > lock.range.begin; });
  locks_.insert(next, lock);
}

void LockSet::remove(LockRange range) {
  std::vector<Lock> kept;
  for (const Lock& held : locks_) {
    if (held.range.begin < range.begin) {
      kept.push_back({{held.range.begin, std::min(held.range.end, range.begin)}, held.kind});
    }
    if (held.range.end > range.end) {
      kept.push_back({{std::max(held.range.begin, range.end), held.range.end}, held.kind});
    }
  }
  locks_ = std::move(kept);
}

std::optional<Lock> LockSet::conflict_with(Lock wanted) const {
  const auto found = std::ranges::find_if(locks_, [&](const Lock& held) {
    return held.range.overlaps(wanted.range) &&
           (held.kind == LockKind::exclusive || wanted.kind == LockKind::exclusive);
  });
  return found != locks_.end() ? std::optional(*found) : std::nullopt;
}

}  // namespace rpcrdma::client
