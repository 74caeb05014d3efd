#include "fake_clock.hpp"

namespace rpcrdma::client {

bool FakeClock::run_until(const std::function<bool()>& done, Duration limit) {
  const TimePoint end = now_ + limit;
  while (!done()) {
    if (!posted_.empty()) {
      const Task task = std::move(posted_.front());
      posted_.pop_front();
      task();
    } else if (!timers_.empty() && timers_.begin()->first.first <= end) {
      now_ = timers_.begin()->first.first;
      fire(*timers_.extract(timers_.begin()).mapped());
    } else {
      now_ = end;
      return false;
    }
  }
  return true;
}

}  // namespace rpcrdma::client
