#include "server/vfs/change_locks.hpp"

#include <utility>

namespace rpcrdma::storage {

ChangeLocks::Guard::Guard(ChangeLocks& locks, std::uint64_t ino, const Address* sharer)
    : stripe_(locks.stripes_.of(ino)), ino_(ino) {
  std::unique_lock lock(stripe_.mutex);
  State& state = stripe_.in_use[ino];
  state_ = &state;
  // The only user cannot fail to get it.
  turn_ = ++state.users == 1 ? std::unique_lock(state.turnstile, std::try_to_lock)
                             : std::unique_lock(state.turnstile, std::defer_lock);
  if (!turn_) {
    lock.unlock();
    turn_.lock();
    lock.lock();
    state.released.wait(
        lock, [&] { return state.sharers == 0 || (sharer != nullptr && state.peer == *sharer); });
  }
  if (sharer != nullptr) {
    ++state.sharers;
    state.peer = *sharer;
    turn_.unlock();
  }
}

void ChangeLocks::Guard::unlock() {
  State* const state = std::exchange(state_, nullptr);
  if (state == nullptr) {
    return;
  }
  const bool was_sharing = !turn_;
  turn_ = {};
  const std::lock_guard lock(stripe_.mutex);
  if (--state->users == 0) {
    stripe_.in_use.erase(ino_);
  } else if (was_sharing && --state->sharers == 0) {
    state->released.notify_one();
  }
}

}  // namespace rpcrdma::storage
