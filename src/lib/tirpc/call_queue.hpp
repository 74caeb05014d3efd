#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <set>

#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/program.hpp"
#include "support/executor.hpp"
#include "support/polling.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::tirpc {

/// Brings calls from a loop to the thread in svc_run, and decides which thread drives that loop.
///
/// A background thread drives it while the program is idle, busy elsewhere or in a slow procedure.
/// When that thread wakes svc_run for a call, it lends it the loop. svc_run's thread then sends the
/// reply itself and polls for the next call, so that a run of calls wakes no thread. It never
/// sleeps in the loop, since it may have other descriptors to serve.
class CallQueue {
 public:
  /// A call, or with none, the end of its connection.
  struct Item {
    ConnectionId connection = 0;
    std::optional<Request> request;
  };

  explicit CallQueue(EventLoop& loop) : loop_(loop) {}

  Result<void> start();
  bool has_started() const { return static_cast<bool>(thread_); }

  /// Readable for as long as next() wants to be called.
  int descriptor() const { return ready_.get(); }

  /// For the loop's callbacks.
  void push(Item item);

  /// Makes the background thread end.
  void finish();

  // The rest is for the thread in svc_run.
  std::optional<Item> next();

  /// If the loop is on loan, runs `task` as its owner and sends what that queued. Otherwise it just
  /// runs `task`.
  void run_and_flush(Task task);

  /// Gives the loop back, and returns after finish().
  void wait();

 private:
  enum class Driver : std::uint8_t { background, lent, borrower };

  void drive_in_background();
  bool turn(Task& first);
  std::optional<Item> pop();
  std::optional<Item> poll();
  void give_back();

  EventLoop& loop_;
  UniqueFd ready_;  ///< An eventfd.

  /// The loop's own. The open connections that have queued a call. Only their closes are queued,
  /// which bounds the number of closes in the queue.
  std::set<ConnectionId> callers_;

  // These belong to the thread in svc_run.
  PollingPolicy polling_;
  std::optional<TimePoint> polling_since_;

  std::mutex mutex_;  ///< Guards the rest, and is never held through a turn of the loop.
  std::condition_variable given_back_;
  std::deque<Item> items_;
  Driver driver_ = Driver::background;
  std::uint64_t borrowed_turns_ = 0;
  bool is_ready_ = false;  ///< Whether the descriptor is readable.
  bool is_finished_ = false;

  BackgroundJob thread_;
};

}  // namespace rpcrdma::tirpc
