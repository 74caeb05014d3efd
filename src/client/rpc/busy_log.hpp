#pragma once

#include <memory>
#include <string_view>

#include "rpcrdma/log.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::client {

/// Logs a server that replies, but only to ask that calls be sent again later. To the RPC layer
/// such a server is healthy, so nothing else would say why programs wait.
class BusyLog {
 public:
  static constexpr Duration kQuietFor = std::chrono::seconds(10);
  static constexpr Duration kReminderPeriod = std::chrono::minutes(1);
  /// Longer than any pause between two tries.
  static constexpr Duration kBusyFor = std::chrono::seconds(7);

  BusyLog(const Scheduler& clock, std::shared_ptr<Logger> logger)
      : clock_(clock), logger_(std::move(logger)) {}

  /// Call it each time that the server delays a call. `paused` is the sum of the call's pauses so
  /// far, and `answer` describes the reply.
  void note(Duration paused, std::string_view answer);

  /// Whether a call has been delayed for kQuietFor, and may still be.
  bool is_busy() const { return clock_.now() < busy_until_; }

 private:
  const Scheduler& clock_;
  std::shared_ptr<Logger> logger_;
  TimePoint next_record_;
  TimePoint busy_until_ = TimePoint::min();
};

}  // namespace rpcrdma::client
