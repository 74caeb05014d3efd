#pragma once

// Finds a poison call, one that breaks every connection that it is sent on, so that it can fail
// alone while other calls go on.
//
// A call that was in flight on kLossesToHold lost connections is held: it is no longer
// retransmitted with the rest. Once a new connection has answered some other call, a held call is
// tested in isolation: it is sent, and nothing else is for a while. A reply clears its record.
//
// A close during a test gives the tested call a strike. If no test is running, a close gives a
// strike to each call whose test ran out unanswered, since a call may break its connection only
// when its reply is ready. One strike proves little. So before each further test the connection
// must live, without the call, several times as long as it lasted with it; and the next strike
// counts only if the close comes just as soon again. At kStrikesToFail the call fails.
//
// Any outage, and any close with no tested call in flight, shows that something else is wrong, and
// resets all strike counts.

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "rpcrdma/client.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::rpc {

class PoisonDetector {
 public:
  static constexpr int kLossesToHold = 3;
  static constexpr int kStrikesToFail = 5;

  struct Record {
    /// How long a connection must work without the call before the call is tested again.
    Duration quiet_period() const;

    int losses = 0;
    int strikes = 0;
    Duration time_to_break{};  ///< From Send to close, with a margin. Known from the first strike.
    bool has_closed_late = false;
    bool held = false;
    std::optional<TimePoint> released_at;  ///< When it was sent on the current connection.
  };

  struct Decision {
    enum class Action : std::uint8_t {
      carry_on,                  ///< Send other calls as usual.
      hold,                      ///< Send nothing for now.
      send,                      ///< Send this held call.
      send_without_data_chunks,  ///< Send this held call with no data chunks.
      fail,                      ///< Fail this call: it is a poison call.
    };

    Action action = Action::carry_on;
    CallId call = 0;
  };

  /// `slowest_break` is how long a call can take to break a connection: the time to notice a silent
  /// path. `on_change` says that next() has something new to say.
  PoisonDetector(Scheduler& scheduler, Duration slowest_break, Task on_change);

  /// `call_may_be_cause` is false for a close that no call can have caused.
  void on_lost(std::span<const CallId> in_flight, bool call_may_be_cause);
  void on_outage();
  void on_reply();
  void forget(CallId call);

  std::optional<Record> record_of(CallId call) const;

  /// Gives a new call the record of the earlier call that it repeats. Returns whether the call is
  /// now held, which needs `may_hold`.
  bool adopt(CallId call, Record record, bool may_hold);

  /// Whether the call goes out only when next() says so.
  bool holds(CallId call) const;
  bool has_strikes() const;
  bool is_testing() const { return under_test_.has_value(); }
  std::size_t held_count() const { return held_count_; }

  /// Call this only when a call could be sent, and do as it decides.
  Decision next(std::size_t in_flight);

 private:
  void count_strikes();
  Decision release(CallId call, Record& record);
  void wake_at(TimePoint when);

  Scheduler& scheduler_;
  Duration slowest_break_;
  Task on_change_;
  std::map<CallId, Record> records_;
  std::size_t held_count_ = 0;

  // About the current connection.
  std::optional<TimePoint> proven_at_;
  std::optional<TimePoint> drain_deadline_;
  std::optional<CallId> under_test_;
  Timer timer_;
};

}  // namespace rpcrdma::rpc
