#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::client {

/// A clock that jumps to whatever is due next.
class FakeClock final : public Scheduler {
 public:
  TimePoint now() const override { return now_; }
  void post(Task task) override { posted_.push_back(std::move(task)); }
  bool on_owner_thread() const override { return true; }

  /// Returns whether `done` came to hold within `limit`.
  bool run_until(const std::function<bool()>& done, Duration limit = std::chrono::hours(1));
  void run_for(Duration time) {
    run_until([] { return false; }, time);
  }

 private:
  TimerKey arm(TimePoint due, Timer& timer) override {
    return timers_.emplace(TimerKey{due, ++armed_}, &timer).first->first;
  }
  void disarm(TimerKey key) override { timers_.erase(key); }

  TimePoint now_{std::chrono::hours(1)};
  std::uint64_t armed_ = 0;
  std::list<Task> posted_;
  std::map<TimerKey, Timer*> timers_;
};

}  // namespace rpcrdma::client
