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

/// Keeps one peer, or one fault, from flooding a log, and counts what it holds back. Records repeat
/// each other if they have the same event and the same peer host or, with no peer, the same
/// message. An outage's reminders always pass, and so does its end unless nothing of it has passed.
/// Not thread-safe.
class RepeatLimiter {
 public:
  static constexpr std::int64_t kRation = 100;
  static constexpr std::chrono::seconds kPeriod{10};
  /// Further hosts in one period share a ration, and further messages pass.
  static constexpr std::size_t kMaxKinds = 1024;

  /// Call end_period_if_over() first.
  bool admit(const LogRecord& record, TimePoint now);

  /// A `suppressed` record for each kind that was held back.
  std::vector<LogRecord> end_period_if_over(TimePoint now);

  /// When there will next be such records.
  std::optional<TimePoint> next_report() const;

 private:
  struct Kind {
    std::string event;
    std::string host;
    std::size_t message_hash = 0;

    auto operator<=>(const Kind&) const = default;
  };
  struct Tally {
    std::int64_t passed = 0;
    std::int64_t held = 0;
    LogLevel highest_held = LogLevel::debug;
  };

  /// Null if there is no room to count the record's kind.
  Tally* tally_of(const LogRecord& record, TimePoint now);

  std::map<Kind, Tally> tallies_;
  std::set<std::string> unlogged_outages_;  ///< At most kMaxKinds.
  TimePoint period_ends_;
  bool holds_any_ = false;
};

}  // namespace rpcrdma::control
