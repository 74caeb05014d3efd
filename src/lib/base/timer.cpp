#include "rpcrdma/scheduler.hpp"

namespace rpcrdma {

void Scheduler::fire(Timer& timer) {
  // The task leaves the timer first, because it may restart or destroy the timer.
  const Task task = std::move(timer.task_);
  task();
}

void Timer::start(Duration delay, Task task) {
  cancel();
  if (!task) {
    return;
  }
  const TimePoint now = scheduler_.now();
  key_ = scheduler_.arm(delay < TimePoint::max() - now ? now + delay : TimePoint::max(), *this);
  task_ = std::move(task);
}

void Timer::cancel() {
  if (armed()) {
    scheduler_.disarm(key_);
    const Task dropped = std::move(task_);
  }
}

}  // namespace rpcrdma
