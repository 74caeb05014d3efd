#pragma once

// Two ways to take part in a turn of the loop that cost no timer, allocation or system call. Both
// belong to the loop's thread.

#include <boost/intrusive/list.hpp>

#include "rpcrdma/event_loop.hpp"

namespace rpcrdma::detail {

using TurnHook =
    boost::intrusive::list_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

template <typename Member>
using TurnList = boost::intrusive::list<Member, boost::intrusive::constant_time_size<false>>;

/// Work that callbacks gather, and that is done once for all of them: ringing a doorbell, or
/// writing to a socket. It runs after the callback that asked for it has returned, and before the
/// loop next polls or sleeps. Destroying the object cancels it, but its own task must not do that.
class EndOfTurn : public TurnHook {
 public:
  EndOfTurn(Scheduler& scheduler, Task task);

  void request() {
    if (queue_ == nullptr) {
      request_by_timer();
    } else if (!is_linked()) {
      push();
    }
  }

  void cancel() {
    unlink();
    timer_.cancel();
  }

  bool is_requested() const { return is_linked() || timer_.armed(); }

 private:
  friend class TurnQueue;

  void push();
  void request_by_timer();

  TurnQueue* queue_;  ///< Null under a simulated clock, where the timer takes its place.
  Timer timer_;
  Task task_;
};

class TurnQueue {
 public:
  bool empty() const { return requested_.empty(); }

  /// Runs what has been requested so far. What that requests in turn waits for the next run.
  void run();

 private:
  friend class EndOfTurn;

  TurnList<EndOfTurn> requested_;
};

/// A source of work that can be read with no system call, as a completion queue can. Once started,
/// it is polled on every turn, until the loop is about to sleep.
class Poller : public TurnHook {
 public:
  virtual ~Poller() = default;

  /// Handles a bounded batch of work, and returns whether there was any.
  virtual bool poll() = 0;

  /// Arranges for further work to make a watched descriptor ready. If work came meanwhile, it
  /// starts polling again and returns false.
  virtual bool arm() = 0;

 protected:
  void start_polling(EventLoop& loop);
};

}  // namespace rpcrdma::detail
