#include "lib/rpc/client/poison_detector.hpp"

#include <algorithm>

namespace rpcrdma::rpc {
namespace {

using namespace std::chrono_literals;
using Action = Quarantine::Ruling::Action;

constexpr int kProbationFactor = 4;

/// A trial may have lasted this long only because the process was stopped. Its probation would keep
/// the call waiting several times as long again, so the first such close convicts nobody.
constexpr Duration kLateClose = 10s;

/// How long other calls are held back so that those in flight can end. If some are slower than
/// that, suspects with no conviction go out together: a slow server must not stall everything.
constexpr Duration kDrainPatience = 1s;

Duration with_margin(Duration measured) { return measured + measured / 4 + 50ms; }

}  // namespace

Quarantine::Quarantine(Scheduler& scheduler, Duration slowest_break, Task on_change)
    : scheduler_(scheduler),
      slowest_break_(slowest_break),
      on_change_(std::move(on_change)),
      timer_(scheduler) {}

void Quarantine::on_lost(std::span<const CallId> in_flight, bool suspicious) {
  if (suspicious) {
    judge_close();
  }
  for (const CallId call : in_flight) {
    if (suspicious || records_.contains(call)) {
      Record& record = records_[call];
      record.closes += suspicious && record.closes < kClosesToSuspect ? 1 : 0;
      record.released_at.reset();
      record.held = record.closes == kClosesToSuspect;
      held_count_ += record.held ? 1U : 0U;
    }
  }
  proven_at_.reset();
  drain_deadline_.reset();
  on_trial_.reset();
  timer_.cancel();
}

void Quarantine::judge_close() {
  bool is_explained = false;
  for (auto& [call, record] : records_) {
    if (!record.released_at) {
      continue;
    }
    is_explained = true;
    const Duration lasted = scheduler_.now() - *record.released_at;
    if (on_trial_.value_or(call) != call) {
      record.convictions = 0;
    } else if (record.convictions > 0 && lasted <= record.time_to_break) {
      ++record.convictions;
    } else if (lasted > kLateClose && !record.has_closed_late) {
      record.has_closed_late = true;
      record.convictions = 0;
    } else {
      record.convictions = 1;
      record.time_to_break = with_margin(lasted);
    }
  }
  if (!is_explained) {
    on_outage();
  }
}

void Quarantine::on_outage() {
  for (auto& [call, record] : records_) {
    record.convictions = 0;
  }
}

void Quarantine::on_reply() {
  if (!proven_at_) {
    proven_at_ = scheduler_.now();
  }
}

void Quarantine::forget(CallId call) {
  if (const auto node = records_.extract(call)) {
    held_count_ -= node.mapped().held ? 1U : 0U;
  }
  if (on_trial_ == call) {
    on_trial_.reset();
    timer_.cancel();
  }
}

std::optional<Quarantine::Record> Quarantine::record_of(CallId call) const {
  const auto found = records_.find(call);
  return found != records_.end() ? std::optional(found->second) : std::nullopt;
}

bool Quarantine::adopt(CallId call, Record record, bool may_hold) {
  record.released_at.reset();
  record.held = may_hold && record.closes == kClosesToSuspect;
  held_count_ += record.held ? 1U : 0U;
  records_[call] = record;
  return record.held;
}

bool Quarantine::has_convictions() const {
  return std::ranges::any_of(records_,
                             [](const auto& entry) { return entry.second.convictions > 0; });
}

bool Quarantine::holds(CallId call) const {
  const auto found = records_.find(call);
  return found != records_.end() && found->second.held;
}

Quarantine::Ruling Quarantine::next(std::size_t in_flight) {
  if (on_trial_) {
    return {Action::hold};
  }
  if (held_count_ == 0 || !proven_at_) {
    return {Action::carry_on};
  }
  // The guilty go first, and then whoever has the least probation to serve.
  auto& [call, record] = *std::ranges::min_element(records_, {}, [](const auto& entry) {
    const Record& suspect = entry.second;
    return std::tuple(!suspect.held, suspect.convictions != kConvictionsToFail,
                      suspect.probation());
  });
  if (record.convictions == kConvictionsToFail) {
    return {Action::fail, call};
  }
  const TimePoint now = scheduler_.now();
  if (const TimePoint due = *proven_at_ + record.probation(); now < due) {
    wake_at(due);
    return {Action::carry_on};
  }
  if (in_flight == 0) {
    drain_deadline_.reset();
  } else if (drain_deadline_ = drain_deadline_.value_or(now + kDrainPatience);
             now < *drain_deadline_) {
    wake_at(*drain_deadline_);
    return {Action::hold};
  } else if (record.convictions == 0) {
    return release(call, record);
  }
  on_trial_ = call;
  const Duration longest = with_margin(slowest_break_);
  timer_.start(record.convictions > 0 ? std::min(record.time_to_break, longest) : longest, [this] {
    on_trial_.reset();
    on_change_();
  });
  return release(call, record);
}

Duration Quarantine::Record::probation() const {
  return convictions > 0 ? kProbationFactor * time_to_break : Duration();
}

Quarantine::Ruling Quarantine::release(CallId call, Record& record) {
  record.held = false;
  record.released_at = scheduler_.now();
  --held_count_;
  return {record.convictions > 0 ? Action::send_plainest : Action::send, call};
}

void Quarantine::wake_at(TimePoint when) {
  if (!timer_.armed() || timer_.due() > when) {
    timer_.start(when - scheduler_.now(), [this] { on_change_(); });
  }
}

}  // namespace rpcrdma::rpc
