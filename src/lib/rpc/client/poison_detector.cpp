#include "lib/rpc/client/poison_detector.hpp"

#include <algorithm>

namespace rpcrdma::rpc {
namespace {

using namespace std::chrono_literals;
using Action = PoisonDetector::Decision::Action;

constexpr int kQuietPeriodFactor = 4;

/// A test may have lasted this long only because the process was stopped. The quiet period would
/// then keep the call waiting several times as long again, so the first such close gives no strike.
constexpr Duration kLateClose = 10s;

/// How long other calls are held back so that those in flight can end. If some are slower than
/// that, held calls with no strike go out together: a slow server must not stall everything.
constexpr Duration kDrainTimeout = 1s;

Duration with_margin(Duration measured) { return measured + measured / 4 + 50ms; }

}  // namespace

PoisonDetector::PoisonDetector(Scheduler& scheduler, Duration slowest_break, Task on_change)
    : scheduler_(scheduler),
      slowest_break_(slowest_break),
      on_change_(std::move(on_change)),
      timer_(scheduler) {}

void PoisonDetector::on_lost(std::span<const CallId> in_flight, bool call_may_be_cause) {
  if (call_may_be_cause) {
    count_strikes();
  }
  for (const CallId call : in_flight) {
    if (call_may_be_cause || records_.contains(call)) {
      Record& record = records_[call];
      record.losses += call_may_be_cause && record.losses < kLossesToHold ? 1 : 0;
      record.released_at.reset();
      record.held = record.losses == kLossesToHold;
      held_count_ += record.held ? 1U : 0U;
    }
  }
  proven_at_.reset();
  drain_deadline_.reset();
  under_test_.reset();
  timer_.cancel();
}

void PoisonDetector::count_strikes() {
  bool is_explained = false;
  for (auto& [call, record] : records_) {
    if (!record.released_at) {
      continue;
    }
    is_explained = true;
    const Duration lasted = scheduler_.now() - *record.released_at;
    if (under_test_.value_or(call) != call) {
      record.strikes = 0;
    } else if (record.strikes > 0 && lasted <= record.time_to_break) {
      ++record.strikes;
    } else if (lasted > kLateClose && !record.has_closed_late) {
      record.has_closed_late = true;
      record.strikes = 0;
    } else {
      record.strikes = 1;
      record.time_to_break = with_margin(lasted);
    }
  }
  if (!is_explained) {
    on_outage();
  }
}

void PoisonDetector::on_outage() {
  for (auto& [call, record] : records_) {
    record.strikes = 0;
  }
}

void PoisonDetector::on_reply() {
  if (!proven_at_) {
    proven_at_ = scheduler_.now();
  }
}

void PoisonDetector::forget(CallId call) {
  if (const auto node = records_.extract(call)) {
    held_count_ -= node.mapped().held ? 1U : 0U;
  }
  if (under_test_ == call) {
    under_test_.reset();
    timer_.cancel();
  }
}

std::optional<PoisonDetector::Record> PoisonDetector::record_of(CallId call) const {
  const auto found = records_.find(call);
  return found != records_.end() ? std::optional(found->second) : std::nullopt;
}

bool PoisonDetector::adopt(CallId call, Record record, bool may_hold) {
  record.released_at.reset();
  record.held = may_hold && record.losses == kLossesToHold;
  held_count_ += record.held ? 1U : 0U;
  records_[call] = record;
  return record.held;
}

bool PoisonDetector::has_strikes() const {
  return std::ranges::any_of(records_, [](const auto& entry) { return entry.second.strikes > 0; });
}

bool PoisonDetector::holds(CallId call) const {
  const auto found = records_.find(call);
  return found != records_.end() && found->second.held;
}

PoisonDetector::Decision PoisonDetector::next(std::size_t in_flight) {
  if (under_test_) {
    return {Action::hold};
  }
  if (held_count_ == 0 || !proven_at_) {
    return {Action::carry_on};
  }
  // Calls that are to fail come first, and then the call with the shortest quiet period.
  auto& [call, record] = *std::ranges::min_element(records_, {}, [](const auto& entry) {
    const Record& candidate = entry.second;
    return std::tuple(!candidate.held, candidate.strikes != kStrikesToFail,
                      candidate.quiet_period());
  });
  if (record.strikes == kStrikesToFail) {
    return {Action::fail, call};
  }
  const TimePoint now = scheduler_.now();
  if (const TimePoint due = *proven_at_ + record.quiet_period(); now < due) {
    wake_at(due);
    return {Action::carry_on};
  }
  if (in_flight == 0) {
    drain_deadline_.reset();
  } else if (drain_deadline_ = drain_deadline_.value_or(now + kDrainTimeout);
             now < *drain_deadline_) {
    wake_at(*drain_deadline_);
    return {Action::hold};
  } else if (record.strikes == 0) {
    return release(call, record);
  }
  under_test_ = call;
  const Duration longest = with_margin(slowest_break_);
  timer_.start(record.strikes > 0 ? std::min(record.time_to_break, longest) : longest, [this] {
    under_test_.reset();
    on_change_();
  });
  return release(call, record);
}

Duration PoisonDetector::Record::quiet_period() const {
  return strikes > 0 ? kQuietPeriodFactor * time_to_break : Duration();
}

PoisonDetector::Decision PoisonDetector::release(CallId call, Record& record) {
  record.held = false;
  record.released_at = scheduler_.now();
  --held_count_;
  return {record.strikes > 0 ? Action::send_without_data_chunks : Action::send, call};
}

void PoisonDetector::wake_at(TimePoint when) {
  if (!timer_.armed() || timer_.due() > when) {
    timer_.start(when - scheduler_.now(), [this] { on_change_(); });
  }
}

}  // namespace rpcrdma::rpc
