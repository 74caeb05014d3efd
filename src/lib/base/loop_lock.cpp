#include "lib/base/loop_lock.hpp"

namespace rpcrdma::detail {

Seat::Held::~Held() {
  if (seat_ != nullptr) {
    const std::scoped_lock lock(seat_->mutex_);
    seat_->holder_ = std::thread::id();
    for (Goal* goal : seat_->waiting_) {
      goal->changed_.notify_one();
    }
  }
}

Seat::Held Seat::take_if_free() {
  const std::scoped_lock lock(mutex_);
  if (!is_free()) {
    return Held(nullptr);
  }
  holder_ = std::this_thread::get_id();
  return Held(this);
}

Seat::Held Seat::take_unless(Goal& goal) {
  std::unique_lock lock(mutex_);
  waiting_.push_back(&goal);
  goal.changed_.wait(lock, [&] { return goal.reached_ || is_free(); });
  std::erase(waiting_, &goal);
  if (goal.reached_) {
    return Held(nullptr);
  }
  holder_ = std::this_thread::get_id();
  return Held(this);
}

void Seat::reach(Goal& goal) {
  const std::scoped_lock lock(mutex_);
  goal.reached_ = true;
  goal.changed_.notify_one();
}

}  // namespace rpcrdma::detail
