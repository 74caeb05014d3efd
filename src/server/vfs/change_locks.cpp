#include "server/vfs/change_locks.hpp"

#include <utility>

namespace rpcrdma::storage {

ChangeLocks::Guard::Guard(ChangeLocks& locks, std::uint64_t ino, const Address* sharer)
    : stripe_(locks.stripes_.of(ino)), ino_(ino) {
  std::unique_lock lock(stripe_.mutex);
  State& state = stripe_.in_use[ino];
  state_ = &state;
  if (++state.users > 1) {
    lock.unlock();
    const std::lock_guard first_in_line(state.turnstile);
    lock.lock();
    state.released.wait(
        lock, [&] { return state.holders == 0 || (sharer != nullptr && state.sharer == *sharer); });
  }
  ++state.holders;
  state.sharer = sharer != nullptr ? std::optional(*sharer) : std::nullopt;
}

void ChangeLocks::Guard::unlock() {
  State* const state = std::exchange(state_, nullptr);
  if (state == nullptr) {
    return;
  }
  const std::lock_guard lock(stripe_.mutex);
  if (--state->users == 0) {
    stripe_.in_use.erase(ino_);
  } else if (--state->holders == 0) {
    state->released.notify_one();
  }
}

}  // namespace rpcrdma::storage
