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
  Counts* counts =
      outage.empty() || begins_one || ends_unlogged ? counts_for(record, now) : nullptr;
  if (counts == nullptr) {
    return true;
  }
  if (!ends_unlogged && counts->passed < kMaxPerPeriod) {
    ++counts->passed;
    return true;
  }
  if (begins_one) {
    unlogged_outages_.insert(outage);
  }
  ++counts->suppressed;
  counts->highest_suppressed = std::max(counts->highest_suppressed, record.level);
  has_suppressed_ = true;
  return false;
}

RepeatLimiter::Counts* RepeatLimiter::counts_for(const LogRecord& record, TimePoint now) {
  if (by_kind_.empty()) {
    period_ends_ = now + kPeriod;
  }
  const std::string_view host = host_of(text_field(record, "peer"));
  Kind kind{record.event, std::string(host),
            host.empty() ? std::hash<std::string>()(record.message) : 0};
  if (by_kind_.size() >= kMaxKinds && !by_kind_.contains(kind)) {
    if (host.empty()) {
      return nullptr;
    }
    kind.host.clear();
  }
  return &by_kind_[kind];
}

std::vector<LogRecord> RepeatLimiter::end_period_if_over(TimePoint now) {
  std::vector<LogRecord> reports;
  if (now < period_ends_) {
    return reports;
  }
  has_suppressed_ = false;
  for (const auto& [kind, counts] : std::exchange(by_kind_, {})) {
    if (const std::int64_t suppressed = counts.suppressed; suppressed > 0) {
      LogRecord report{
          .level = counts.highest_suppressed,
          .event = "suppressed",
          .message = fmt::format("{} more '{}' records{}{} went unlogged", suppressed, kind.event,
                                 kind.host.empty() ? "" : " of ", kind.host),
          .fields = {{"repeated", kind.event}, {"suppressed", suppressed}}};
      if (!kind.host.empty()) {
        report.fields.push_back({"peer", kind.host});
      }
      reports.push_back(std::move(report));
    }
  }
  return reports;
}

std::optional<TimePoint> RepeatLimiter::next_report() const {
  return has_suppressed_ ? std::optional(period_ends_) : std::nullopt;
}

}  // namespace rpcrdma::control
