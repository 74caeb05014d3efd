#pragma once

#include <coroutine>
#include <cstddef>
#include <optional>

#include "client/core/async.hpp"
#include "rpcrdma/function.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::client {

/// Lets the owner of an operation end its present wait and every later one.
class Interruption {
 public:
  /// The operation resumes later, never inside this call.
  void request();
  bool requested() const noexcept { return requested_; }

  /// A wait registers here the task that ends it, and an empty task when it is over.
  void on_request(Task end_wait) { end_wait_ = std::move(end_wait); }

 private:
  bool requested_ = false;
  Task end_wait_;
};

/// Null stands for work that nobody can interrupt.
inline bool interrupted(const Interruption* interruption) noexcept {
  return interruption != nullptr && interruption->requested();
}

/// A condition variable for coroutines. Waiters resume on a later turn of the loop, in the order of
/// their arrival, and must then check their condition again.
class Condition {
 public:
  class [[nodiscard]] Wait {
   public:
    Wait(Condition& condition, Interruption* interruption, std::optional<Duration> limit)
        : condition_(condition),
          interruption_(interruption),
          limit_(limit),
          timer_(condition.scheduler_) {}

    bool await_ready() const noexcept { return interrupted(interruption_); }
    void await_suspend(std::coroutine_handle<> waiter);
    void await_resume() const noexcept {}

   private:
    friend class Condition;

    void leave();
    void wake();

    Condition& condition_;
    Interruption* interruption_;
    std::optional<Duration> limit_;
    Timer timer_;
    std::coroutine_handle<> waiter_;
  };

  explicit Condition(Scheduler& scheduler) noexcept : scheduler_(scheduler) {}

  /// Ends on notify_all(), on an interruption, or after `limit`.
  Wait wait(Interruption* interruption, std::optional<Duration> limit = std::nullopt) {
    return {*this, interruption, limit};
  }

  void notify_all();

 private:
  Scheduler& scheduler_;
  PooledVector<Wait*> waits_;
};

/// Runs coroutines that nobody awaits. Destroy it only when none is left.
class TaskGroup {
 public:
  explicit TaskGroup(Scheduler& scheduler) noexcept : emptied_(scheduler) {}

  /// Runs `task` up to its first wait before returning. It must own all that it uses.
  void spawn(Async<void> task);

  bool empty() const noexcept { return running_ == 0; }
  Async<void> join();

 private:
  std::size_t running_ = 0;
  Condition emptied_;
};

}  // namespace rpcrdma::client
