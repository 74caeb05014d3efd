#pragma once

#include <memory>
#include <string_view>

#include "rpcrdma/log.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::client {

/// Tells of a server that answers, but only to have calls sent again. To the RPC layer such a
/// server is healthy, so nothing else would say why programs wait.
class BusyLog {
 public:
  static constexpr Duration kQuietFor = std::chrono::seconds(10);
  static constexpr Duration kReminderPeriod = std::chrono::minutes(1);
  /// Longer than any pause between two tries.
  static constexpr Duration kBusyFor = std::chrono::seconds(7);

  BusyLog(const Scheduler& clock, std::shared_ptr<Logger> logger)
      : clock_(clock), logger_(std::move(logger)) {}

  /// A call whose pauses add up to `paused` has been put off again, with that answer.
  void note(Duration paused, std::string_view answer);

  /// Whether a call has been put off for kQuietFor, and may still be.
  bool is_busy() const { return clock_.now() < busy_until_; }

 private:
  const Scheduler& clock_;
  std::shared_ptr<Logger> logger_;
  TimePoint next_record_;
  TimePoint busy_until_ = TimePoint::min();
};

}  // namespace rpcrdma::client
