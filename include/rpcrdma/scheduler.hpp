#pragma once

#include <chrono>
#include <cstdint>
#include <utility>

#include "rpcrdma/export.hpp"
#include "rpcrdma/function.hpp"

namespace rpcrdma {

using Duration = std::chrono::steady_clock::duration;
using TimePoint = std::chrono::steady_clock::time_point;

class Timer;

namespace detail {
class EndOfTurn;
class TurnQueue;
}  // namespace detail

/// Time and deferred work on one owner thread: the part of an EventLoop that needs no descriptor.
/// Only this project implements it, for its simulated clock, and it may gain virtual functions.
class RPCRDMA_EXPORT Scheduler {
 public:
  virtual ~Scheduler() = default;

  virtual TimePoint now() const = 0;

  /// Runs `task` later on the owner thread, in the order of posting. Any thread may call this.
  virtual void post(Task task) = 0;

  /// Whether this thread is the owner just now, as it is inside any callback. Any thread may ask.
  virtual bool on_owner_thread() const = 0;

 protected:
  friend class Timer;
  friend class detail::EndOfTurn;

  /// When a timer is due, and a number that orders timers due at the same time.
  using TimerKey = std::pair<TimePoint, std::uint64_t>;

  virtual TimerKey arm(TimePoint due, Timer& timer) = 0;
  virtual void disarm(TimerKey key) = 0;
  virtual detail::TurnQueue* turn_queue() { return nullptr; }

  /// For implementations: runs a timer that has just been taken off their queue.
  static void fire(Timer& timer);
};

/// Runs a task once, after a delay. Destroying the timer cancels it, and its task may do that.
/// Owner thread only; the scheduler must outlive it.
class RPCRDMA_EXPORT Timer {
 public:
  explicit Timer(Scheduler& scheduler) noexcept : scheduler_(scheduler) {}
  Timer(const Timer&) = delete;
  Timer& operator=(const Timer&) = delete;
  ~Timer() { cancel(); }

  /// Replaces whatever the timer was waiting to do. The task never runs inside this call.
  void start(Duration delay, Task task);
  void cancel();

  bool armed() const noexcept { return static_cast<bool>(task_); }

  /// Meaningful only while armed.
  TimePoint due() const noexcept { return key_.first; }

 private:
  friend class Scheduler;

  Scheduler& scheduler_;
  Scheduler::TimerKey key_;
  Task task_;
};

}  // namespace rpcrdma
