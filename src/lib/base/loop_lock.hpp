#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>
#include <type_traits>
#include <vector>

#include "rpcrdma/event_loop.hpp"

namespace rpcrdma::detail {

/// The lock that makes a thread a loop's owner, free to drive the loop and to touch what belongs to
/// it.
///
/// A thread that waits for the loop to do something waits for this lock as well. If no other thread
/// is driving the loop, the waiter gets the lock and does the work itself, so it never hangs on a
/// loop that has stopped.
class LoopLock {
 public:
  /// An event that one thread waits for, and that the lock's holder signals.
  class Latch {
   public:
    /// The caller must hold the lock.
    bool is_set() const { return is_set_; }

   private:
    friend class LoopLock;

    bool is_set_ = false;
    std::condition_variable changed_;
  };

  /// Releases the lock, also when a callback throws.
  class Guard {
   public:
    explicit Guard(LoopLock* loop_lock) : lock_(loop_lock) {}
    Guard(const Guard&) = delete;
    Guard& operator=(const Guard&) = delete;
    ~Guard();

    explicit operator bool() const { return lock_ != nullptr; }

   private:
    LoopLock* lock_;
  };

  bool is_held_here() const {
    return holder_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }

  Guard try_acquire();

  /// Waits for the lock, or returns without it once the latch is set.
  Guard acquire_unless(Latch& latch);

  /// The caller must hold the lock. The latch's waiter may go on before this returns.
  void signal(Latch& latch);

 private:
  bool is_free() const { return holder_ == std::thread::id(); }

  std::mutex mutex_;
  std::atomic<std::thread::id> holder_;  ///< Changed under the mutex.
  std::vector<Latch*> waiting_;
};

class Poller;

/// What the library's blocking calls and pollers need of a loop.
struct LoopAccess {
  static void add_poller(EventLoop& loop, Poller& poller);
  static LoopLock& loop_lock(EventLoop& loop);

  /// Returns once the latch is set, and drives the loop for as long as no other thread does. The
  /// caller must not hold the loop lock.
  static void await(EventLoop& loop, LoopLock::Latch& latch);
};

/// EventLoop::run_and_wait, with a result. On the loop's own thread it is a plain call.
template <typename Callable>
auto on_loop(EventLoop& loop, Callable work) {
  if (loop.on_owner_thread()) {
    return work();
  }
  if constexpr (std::is_void_v<decltype(work())>) {
    loop.run_and_wait(std::move(work));
  } else {
    std::optional<decltype(work())> result;
    loop.run_and_wait([&] { result.emplace(work()); });
    return std::move(*result);
  }
}

}  // namespace rpcrdma::detail
