#include "world/world.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace rpcrdma::sim {
namespace {

constexpr std::uint64_t kMostStepsInAnInstant = 1'000'000;
constexpr std::size_t kMostViolations = 20;

}  // namespace

TimePoint Process::now() const { return world_.now(); }

Scheduler::TimerKey Process::arm(TimePoint due, Timer& timer) {
  return timers_.emplace(TimerKey{due, next_timer_++}, &timer).first->first;
}

TimePoint Process::next_turn() const {
  if (frozen_ || (posted_.empty() && timers_.empty())) {
    return TimePoint::max();
  }
  return posted_.empty() ? std::max(now(), timers_.begin()->first.first) : now();
}

void Process::take_turn() {
  for (Task& task : std::exchange(posted_, {})) {
    std::exchange(task, {})();
  }
  const TimerKey limit{now(), next_timer_};
  while (!timers_.empty() && timers_.begin()->first < limit) {
    fire(*timers_.extract(timers_.begin()).mapped());
  }
}

World::~World() {
  // Destroying a task that never ran may post or schedule another.
  for (bool any = true; any;) {
    any = !std::exchange(events_, {}).empty();
    for (Process& process : processes_) {
      any = !std::exchange(process.posted_, {}).empty() || any;
    }
  }
}

bool World::step(TimePoint limit) {
  Process* next = nullptr;
  TimePoint when = events_.empty() ? TimePoint::max() : events_.begin()->first;
  for (Process& process : processes_) {
    // A tie falls either way, so a process may find one event waiting or several.
    const TimePoint turn = process.next_turn();
    if (turn < when || (turn == when && turn <= limit && random_.chance(50))) {
      next = &process;
      when = turn;
    }
  }
  if (when > limit) {
    return false;
  }
  steps_this_instant_ = std::exchange(now_, when) == when ? steps_this_instant_ + 1 : 0;
  if (steps_this_instant_ > kMostStepsInAnInstant) {
    violation("something spins without letting time pass");
    return false;
  }
  history_ = Random(history_ ^ static_cast<std::uint64_t>(when.time_since_epoch().count())).next();
  if (next != nullptr) {
    next->take_turn();
  } else {
    events_.extract(events_.begin()).mapped()();
  }
  return true;
}

bool World::run_until(const std::function<bool()>& done, Duration timeout) {
  const TimePoint limit = now_ + timeout;
  while (!done()) {
    if (!step(limit)) {
      now_ = limit;
      return false;
    }
  }
  return true;
}

void World::run_for(Duration span) {
  (void)run_until([] { return false; }, span);
}

void World::violation(std::string what) {
  if (violations_.size() < kMostViolations) {
    const std::chrono::duration<double> when = now_.time_since_epoch();
    violations_.push_back(fmt::format("at {:.6f}: {}", when.count(), what));
  }
}

}  // namespace rpcrdma::sim
