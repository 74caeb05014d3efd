#include "admin/log/repeat_limiter.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <utility>

#include "admin/log/log_record.hpp"

namespace rpcrdma::control {

bool RepeatLimiter::admit(const LogRecord& record, TimePoint now) {
  const std::string outage(text_field(record, "outage"));
  const bool ends_unlogged = unlogged_outages_.erase(outage) > 0 && ends_outage(record);
  // A peer can begin outages at will, by resetting its connections.
  const bool begins_one = record.event == "closed" && number_field(record, "outage_ms") == 0 &&
                          unlogged_outages_.size() < kMaxKinds;
  Tally* tally = outage.empty() || begins_one || ends_unlogged ? tally_of(record, now) : nullptr;
  if (tally == nullptr) {
    return true;
  }
  if (!ends_unlogged && tally->passed < kRation) {
    ++tally->passed;
    return true;
  }
  if (begins_one) {
    unlogged_outages_.insert(outage);
  }
  ++tally->held;
  tally->highest_held = std::max(tally->highest_held, record.level);
  holds_any_ = true;
  return false;
}

RepeatLimiter::Tally* RepeatLimiter::tally_of(const LogRecord& record, TimePoint now) {
  if (tallies_.empty()) {
    period_ends_ = now + kPeriod;
  }
  const std::string_view host = host_of(text_field(record, "peer"));
  Kind kind{record.event, std::string(host),
            host.empty() ? std::hash<std::string>()(record.message) : 0};
  if (tallies_.size() >= kMaxKinds && !tallies_.contains(kind)) {
    if (host.empty()) {
      return nullptr;
    }
    kind.host.clear();
  }
  return &tallies_[kind];
}

std::vector<LogRecord> RepeatLimiter::end_period_if_over(TimePoint now) {
  std::vector<LogRecord> reports;
  if (now < period_ends_) {
    return reports;
  }
  holds_any_ = false;
  for (const auto& [kind, tally] : std::exchange(tallies_, {})) {
    if (const std::int64_t held = tally.held; held > 0) {
      LogRecord report{
          .level = tally.highest_held,
          .event = "suppressed",
          .message = fmt::format("{} more '{}' records{}{} went unlogged", held, kind.event,
                                 kind.host.empty() ? "" : " of ", kind.host),
          .fields = {{"repeated", kind.event}, {"suppressed", held}}};
      if (!kind.host.empty()) {
        report.fields.push_back({"peer", kind.host});
      }
      reports.push_back(std::move(report));
    }
  }
  return reports;
}

std::optional<TimePoint> RepeatLimiter::next_report() const {
  return holds_any_ ? std::optional(period_ends_) : std::nullopt;
}

}  // namespace rpcrdma::control
