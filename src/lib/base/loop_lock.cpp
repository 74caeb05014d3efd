#include "lib/base/loop_lock.hpp"

namespace rpcrdma::detail {

LoopLock::Guard::~Guard() {
  if (lock_ != nullptr) {
    const std::scoped_lock lock(lock_->mutex_);
    lock_->holder_ = std::thread::id();
    for (Latch* latch : lock_->waiting_) {
      latch->changed_.notify_one();
    }
  }
}

LoopLock::Guard LoopLock::try_acquire() {
  const std::scoped_lock lock(mutex_);
  if (!is_free()) {
    return Guard(nullptr);
  }
  holder_ = std::this_thread::get_id();
  return Guard(this);
}

LoopLock::Guard LoopLock::acquire_unless(Latch& latch) {
  std::unique_lock lock(mutex_);
  waiting_.push_back(&latch);
  latch.changed_.wait(lock, [&] { return latch.is_set_ || is_free(); });
  std::erase(waiting_, &latch);
  if (latch.is_set_) {
    return Guard(nullptr);
  }
  holder_ = std::this_thread::get_id();
  return Guard(this);
}

void LoopLock::signal(Latch& latch) {
  const std::scoped_lock lock(mutex_);
  latch.is_set_ = true;
  latch.changed_.notify_one();
}

}  // namespace rpcrdma::detail
