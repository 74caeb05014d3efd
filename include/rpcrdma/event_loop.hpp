#pragma once

#include <cstdint>
#include <memory>

#include "rpcrdma/export.hpp"
#include "rpcrdma/function.hpp"
#include "rpcrdma/result.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma {

namespace detail {
struct LoopAccess;
}

/// What a descriptor is watched for, or was found ready for.
struct Readiness {
  bool readable = false;
  bool writable = false;
  bool broken = false;  ///< An error or hang-up. It is reported whether or not it was asked for.

  bool operator==(const Readiness&) const = default;
};

/// Drives clients and servers. Nothing that runs on it may block.
///
/// One thread at a time owns it: the one inside run(), or failing that one that is waiting for it,
/// as in Client::call_and_wait. Use timers and watches from its callbacks, or while no other thread
/// can own it. It must outlive every timer, watch, client, server and request that uses it.
class RPCRDMA_EXPORT EventLoop final : public Scheduler {
 public:
  class Watch;

  static Result<std::unique_ptr<EventLoop>> create();
  ~EventLoop() override;

  /// Handles events until stop(). It may be called again afterwards, but not from inside itself.
  void run();

  /// Whether this thread is inside run() of any loop, and so must not block.
  static bool is_any_running_here() noexcept;

  /// Makes run() return, or the next run() if none is active. Any thread may call this.
  void stop();

  /// Runs `task` as the loop's owner, and returns when it has. Any thread may call this, whether or
  /// not the loop is running, but not with a lock held that one of the loop's callbacks may want.
  void run_and_wait(Task task);

  /// Calls `on_ready` for as long as the descriptor is ready (level-triggered) and the watch lives.
  /// Destroy the watch before closing the descriptor; `on_ready` itself may do so.
  Result<Watch> watch(int descriptor, Readiness interest, Function<void(Readiness)> on_ready);

  TimePoint now() const override;
  void post(Task task) override;
  bool on_owner_thread() const override;

 private:
  friend struct detail::LoopAccess;
  struct RPCRDMA_HIDDEN State;

  explicit EventLoop(std::unique_ptr<State> state);
  TimerKey arm(TimePoint due, Timer& timer) override;
  void disarm(TimerKey key) override;
  detail::TurnQueue* turn_queue() override;
  void turn();
  void run_due_timers();

  std::unique_ptr<State> state_;
};

class RPCRDMA_EXPORT EventLoop::Watch {
 public:
  Watch() = default;
  Watch(Watch&& other) noexcept;
  Watch& operator=(Watch&& other) noexcept;
  ~Watch();

  void set_interest(Readiness interest);

 private:
  friend class EventLoop;

  State* state_ = nullptr;
  std::uint64_t id_ = 0;
};

}  // namespace rpcrdma
