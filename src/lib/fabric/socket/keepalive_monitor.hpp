#pragma once

#include <optional>

#include "rpcrdma/function.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::fabric {

/// Tells a silent path from a slow peer, by asking only whether the peer's kernel still answers.
///
/// While our send queue is empty, TCP keepalive does that at no cost to this process. The kernel
/// suspends keepalive while anything is queued, so for that time we read TCP_INFO and look for
/// data or window probes that go unanswered. TCP_USER_TIMEOUT would be simpler, but it also drops
/// a live peer that has stopped reading.
///
/// Two limits remain. Keepalive counts whole seconds, so a silent idle path takes at least 2 s to
/// detect. And before Linux 6.15 window probes back off to two minutes apart: a cut that comes
/// after the peer has refused data for a time T is seen within about 3 T, and at most four minutes.
class KeepaliveMonitor {
 public:
  /// `on_silent` is told for how long nothing was heard, and may stop the monitor.
  KeepaliveMonitor(Scheduler& scheduler, Duration timeout, Function<void(Duration)> on_silent);

  /// The socket is connected, and stays open until stop().
  void start(int socket);
  void stop();

  void note_write() {
    if (!timer_.armed()) {
      schedule();
    }
  }

  /// The silence after which keepalive gives up with ETIMEDOUT.
  Duration keepalive_timeout() const;

 private:
  void schedule();
  void inspect();

  Scheduler& scheduler_;
  Duration silence_limit_;  ///< The timeout, less the two inspections that confirm a silence.
  Duration interval_;
  Function<void(Duration)> on_silent_;
  int socket_ = -1;
  /// When the last inspection ran, if it found an ACK outstanding.
  std::optional<TimePoint> unacked_at_;
  Timer timer_;
};

}  // namespace rpcrdma::fabric
