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

/// The right to drive a loop and to touch what belongs to it. One thread holds it at a time.
///
/// A thread that waits for the loop to do something waits for the seat as well. So it does the work
/// itself if nobody else is there to, and never hangs on a loop that has stopped.
class Seat {
 public:
  /// Something that one thread waits for, and the seat's holder brings about.
  class Goal {
   public:
    /// For the seat's holder.
    bool reached() const { return reached_; }

   private:
    friend class Seat;

    bool reached_ = false;
    std::condition_variable changed_;
  };

  /// Leaves the seat, also when a callback throws.
  class Held {
   public:
    explicit Held(Seat* seat) : seat_(seat) {}
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held();

    explicit operator bool() const { return seat_ != nullptr; }

   private:
    Seat* seat_;
  };

  bool is_held_here() const {
    return holder_.load(std::memory_order_relaxed) == std::this_thread::get_id();
  }

  Held take_if_free();

  /// Waits for the seat, or returns without it once the goal is reached.
  Held take_unless(Goal& goal);

  /// For the seat's holder. The goal's waiter may go on before this returns.
  void reach(Goal& goal);

 private:
  bool is_free() const { return holder_ == std::thread::id(); }

  std::mutex mutex_;
  std::atomic<std::thread::id> holder_;  ///< Changed under the mutex.
  std::vector<Goal*> waiting_;
};

/// What the library's blocking calls need of a loop.
struct LoopAccess {
  static Seat& seat(EventLoop& loop);

  /// Returns once the goal is reached, and drives the loop for as long as no other thread does.
  /// The caller must not hold the seat.
  static void await(EventLoop& loop, Seat::Goal& goal);
};

/// EventLoop::run_and_wait, with a result. On the loop's own thread it is a plain call.
template <typename Work>
auto on_loop(EventLoop& loop, Work work) {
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
