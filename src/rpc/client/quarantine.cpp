#include "rpc/client/quarantine.hpp"

#include <algorithm>

namespace rpcrdma::rpc {
namespace {

using namespace std::chrono_literals;
using Action = Quarantine::Ruling::Action;

constexpr int kProbationFactor = 4;

/// How long other calls are held back so that those in flight can end. If some are slower than
/// that, suspects go out untried: a slow server must not stall everything.
constexpr Duration kDrainPatience = 1s;

Duration with_margin(Duration measured) { return measured + measured / 4 + 50ms; }

}  // namespace

Quarantine::Quarantine(Scheduler& scheduler, Duration slowest_break, Task on_change)
    : scheduler_(scheduler),
      slowest_break_(slowest_break),
      on_change_(std::move(on_change)),
      timer_(scheduler) {}

void Quarantine::on_lost(std::span<const CallId> in_flight, bool suspicious) {
  if (suspicious && trial_) {
    if (Record& record = records_.at(trial_->call); record.convictions++ == 0) {
      record.time_to_break = with_margin(scheduler_.now() - trial_->began);
    }
  } else if (suspicious) {
    on_outage();
  }
  for (const CallId call : in_flight) {
    if (suspicious || records_.contains(call)) {
      Record& record = records_[call];
      record.closes += suspicious && record.closes < kClosesToSuspect ? 1 : 0;
      record.held = record.closes == kClosesToSuspect;
      held_count_ += record.held ? 1U : 0U;
    }
  }
  proven_at_.reset();
  drain_deadline_.reset();
  trial_.reset();
  timer_.cancel();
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
  if (trial_ && trial_->call == call) {
    trial_.reset();
    timer_.cancel();
  }
}

bool Quarantine::holds(CallId call) const {
  const auto found = records_.find(call);
  return found != records_.end() && found->second.held;
}

Quarantine::Ruling Quarantine::next(std::size_t in_flight) {
  if (trial_) {
    return {Action::hold};
  }
  if (!holds_any() || !proven_at_) {
    return {Action::carry_on};
  }
  // The guilty go first, and then the least convicted, who are the likeliest to be innocent.
  auto& [call, record] = *std::ranges::min_element(records_, {}, [](const auto& entry) {
    return std::pair(!entry.second.held, (entry.second.convictions + 1) % (kConvictionsToFail + 1));
  });
  if (record.convictions == kConvictionsToFail) {
    return {Action::fail, call};
  }
  const TimePoint now = scheduler_.now();
  const Duration probation = record.convictions > 0 ? kProbationFactor * record.time_to_break : 0s;
  if (now < *proven_at_ + probation) {
    wake_at(*proven_at_ + probation);
    return {Action::carry_on};
  }
  if (in_flight > 0) {
    drain_deadline_ = drain_deadline_.value_or(now + kDrainPatience);
    if (now >= *drain_deadline_) {
      return release(call, record);
    }
    wake_at(*drain_deadline_);
    return {Action::hold};
  }
  drain_deadline_.reset();
  trial_ = {call, now};
  timer_.start(record.convictions > 0 ? record.time_to_break : with_margin(slowest_break_), [this] {
    forget(trial_->call);
    on_change_();
  });
  return release(call, record);
}

Quarantine::Ruling Quarantine::release(CallId call, Record& record) {
  record.held = false;
  --held_count_;
  return {record.convictions > 0 ? Action::send_plainest : Action::send, call};
}

void Quarantine::wake_at(TimePoint when) {
  if (!timer_.armed() || timer_.due() > when) {
    timer_.start(when - scheduler_.now(), [this] { on_change_(); });
  }
}

}  // namespace rpcrdma::rpc
