#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "rpcrdma/log.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::control {

/// Keeps one peer, or one fault, from flooding a log, and counts what it suppresses. Records are of
/// the same kind if they have the same event and the same peer host or, with no peer, the same
/// message. An outage's reminders always pass. Its end passes unless all of its earlier records
/// were suppressed. Not thread-safe.
class RepeatLimiter {
 public:
  static constexpr std::int64_t kMaxPerPeriod = 100;
  static constexpr std::chrono::seconds kPeriod{10};
  /// Beyond this many kinds in a period, further hosts share one limit and further messages pass.
  static constexpr std::size_t kMaxKinds = 1024;

  /// Call end_period_if_over() first.
  bool admit(const LogRecord& record, TimePoint now);

  /// Returns a `suppressed` record for each kind that exceeded its limit.
  std::vector<LogRecord> end_period_if_over(TimePoint now);

  /// When end_period_if_over() will next have records to return.
  std::optional<TimePoint> next_report() const;

 private:
  struct Kind {
    std::string event;
    std::string host;
    std::size_t message_hash = 0;

    auto operator<=>(const Kind&) const = default;
  };
  struct Counts {
    std::int64_t passed = 0;
    std::int64_t suppressed = 0;
    LogLevel highest_suppressed = LogLevel::debug;
  };

  /// Null if there is no room to count the record's kind.
  Counts* counts_for(const LogRecord& record, TimePoint now);

  std::map<Kind, Counts> by_kind_;
  std::set<std::string> unlogged_outages_;  ///< At most kMaxKinds.
  TimePoint period_ends_;
  bool has_suppressed_ = false;
};

}  // namespace rpcrdma::control
