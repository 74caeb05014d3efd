#pragma once

// Finds the call that breaks every connection that it is sent on, so that it can fail alone.
//
// A call that is in flight at several closes becomes a suspect, and is no longer replayed with the
// rest. Once a new connection has proved itself on another call, a suspect is put on trial: it is
// sent, and nothing else is for a while. A reply clears it.
//
// A close convicts the suspect on trial. If there is none, it convicts those whose trials ran out
// unanswered, since a call may break its connection only when its reply is ready. One conviction is
// no proof. So each further trial waits until the connection has lived, without the suspect,
// several times as long as it lasted with it, and then expects the close just as soon again. Any
// outage, and any close with no suspect in flight, shows that something else is wrong and wipes out
// all convictions.

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>

#include "rpcrdma/client.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::rpc {

class Quarantine {
 public:
  static constexpr int kClosesToSuspect = 3;
  static constexpr int kConvictionsToFail = 5;

  struct Record {
    Duration probation() const;

    int closes = 0;
    int convictions = 0;
    Duration time_to_break{};  ///< With a margin. Known from the first conviction.
    bool has_closed_late = false;
    bool held = false;
    std::optional<TimePoint> released_at;  ///< Onto the current connection.
  };

  struct Ruling {
    enum class Action : std::uint8_t {
      carry_on,       ///< Send other calls as usual.
      hold,           ///< Send nothing for now.
      send,           ///< Send this suspect.
      send_plainest,  ///< Send it in its simplest form.
      fail,           ///< It is guilty.
    };

    Action action = Action::carry_on;
    CallId call = 0;
  };

  /// `slowest_break` is how long a call can take to break a connection: the time to notice a silent
  /// path. `on_change` says that next() has something new to say.
  Quarantine(Scheduler& scheduler, Duration slowest_break, Task on_change);

  /// `suspicious` is false for a close that no call can have caused.
  void on_lost(std::span<const CallId> in_flight, bool suspicious);
  void on_outage();
  void on_reply();
  void forget(CallId call);

  std::optional<Record> record_of(CallId call) const;

  /// Makes a new call answer for an earlier one's record. Gives whether it is held, which it is
  /// only if `may_hold`.
  bool adopt(CallId call, Record record, bool may_hold);

  /// Whether the call goes out only when next() says so.
  bool holds(CallId call) const;
  bool has_convictions() const;
  bool has_trial() const { return on_trial_.has_value(); }
  std::size_t held_count() const { return held_count_; }

  /// Ask only when a call could be sent, and do as it says.
  Ruling next(std::size_t in_flight);

 private:
  void judge_close();
  Ruling release(CallId call, Record& record);
  void wake_at(TimePoint when);

  Scheduler& scheduler_;
  Duration slowest_break_;
  Task on_change_;
  std::map<CallId, Record> records_;
  std::size_t held_count_ = 0;

  // About the current connection.
  std::optional<TimePoint> proven_at_;
  std::optional<TimePoint> drain_deadline_;
  std::optional<CallId> on_trial_;
  Timer timer_;
};

}  // namespace rpcrdma::rpc
