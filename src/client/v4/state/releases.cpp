#include "client/v4/state/releases.hpp"

#include <algorithm>

namespace rpcrdma::client::v4 {
namespace {

/// Enough to return a large cache's delegations quickly, and to leave slots for other calls.
constexpr std::size_t kReleaseCallsAtOnce = 4;

/// About as many as go inline on RDMA.
constexpr std::size_t kMaxReleasesInACall = 32;

/// How far into a queue a batch looks for more of its user's state.
constexpr std::size_t kBatchLookahead = 256;

}  // namespace

Releases::Releases(Session& session, Function<void(HeldState&)> on_returned)
    : session_(session),
      on_returned_(std::move(on_returned)),
      timer_(session.scheduler()),
      call_ended_(session.scheduler()) {}

void Releases::close(StatePtr open, Duration linger) {
  closes_.push_back(std::move(open));
  hasten(waiting() >= batch_size() ? kAtOnce : linger);
}

void Releases::return_delegation(StatePtr delegation, Duration linger) {
  returns_.insert(linger == kAtOnce ? returns_.begin() : returns_.end(), std::move(delegation));
  hasten(waiting() >= batch_size() ? kAtOnce : linger);
}

void Releases::hasten(Duration linger) {
  const TimePoint due_at = session_.scheduler().now() + linger;
  if (waiting() > 0 && (!timer_.armed() || due_at < due_at_)) {
    due_at_ = due_at;
    timer_.start(linger, [this] {
      is_due_ = true;
      send();
    });
  }
}

/// Each release takes a PUTFH too, and the call a SEQUENCE.
std::size_t Releases::batch_size() const {
  return std::min<std::size_t>((session_.limits().maxoperations - 1) / 2, kMaxReleasesInACall);
}

void Releases::send() {
  while (is_due_ && waiting() > 0 && calls_ < kReleaseCallsAtOnce && !session_.stopped()) {
    ++calls_;
    session_.in_background([this, batch = take_batch()](const Caller& task) mutable {
      return send_batch(task, std::move(batch));
    });
  }
  if (waiting() == 0) {
    is_due_ = false;
    timer_.cancel();
  }
}

/// Closes go first, so that whoever a return lets in finds the file closed.
std::vector<Releases::Release> Releases::take_batch() {
  std::vector<Release> batch;
  for (std::deque<StatePtr>* const queue : {&closes_, &returns_}) {
    auto next = queue->begin();
    for (std::size_t seen = 0;
         next != queue->end() && seen < kBatchLookahead && batch.size() < batch_size(); ++seen) {
      if (batch.empty() || (*next)->opener == batch.front().state->opener) {
        batch.push_back({std::move(*next), queue == &returns_});
        next = queue->erase(next);
      } else {
        ++next;
      }
    }
  }
  return batch;
}

void Releases::conclude(const Release& release) const {
  if (release.is_return) {
    on_returned_(*release.state);
  }
}

/// A failure ends a call early, so the rest go in another.
Async<void> Releases::send_batch(const Caller& task, std::vector<Release> batch) {
  const Caller opener{.credentials = batch.front().state->opener,
                      .interruption = task.interruption};
  for (std::size_t next = 0; next < batch.size();) {
    const auto is_current = [&](std::size_t index) {
      return batch[index].state->stateid.epoch == session_.epoch();
    };
    Compound compound(batch[next].is_return ? wire::Opcode::delegreturn : wire::Opcode::close);
    std::size_t count = 0;
    for (; next + count < batch.size() && count < batch_size() && is_current(next + count);
         ++count) {
      const auto& [state, is_return] = batch[next + count];
      compound.putfh(state->file);
      is_return ? compound.add<wire::Delegreturn>(state->stateid.value, 8)
                : compound.add<wire::Close>({.stateid = state->stateid.value}, 24);
    }
    std::size_t tried = std::max<std::size_t>(count, 1);
    if (count > 0) {
      const CallOptions options{.revision = session_.revision(), .persistent = true};
      const FileResult<CompoundResult> answer = co_await session_.call(opener, compound, options);
      if (answer && !answer->ok()) {
        const bool was_sent = answer->count() > 0 || options.revision == session_.revision();
        tried = was_sent ? std::clamp<std::size_t>(answer->count() / 2, 1, count) : 0;
      }
      if (answer && !answer->ok() && tried > 0 && batch[next + tried - 1].is_return) {
        free_stateid(batch[next + tried - 1].state->stateid);  // It may have been revoked.
      }
    }
    for (; tried > 0; --tried) {
      conclude(batch[next++]);
    }
  }
  --calls_;
  call_ended_.notify_all();
  if (is_due_) {
    hasten(kAtOnce);
  }
}

void Releases::free_stateid(const HeldStateid& stateid) {
  session_.in_background(
      [this, stateid](const Caller& task) { return send_free_stateid(task, stateid); });
}

Async<void> Releases::send_free_stateid(const Caller& task, HeldStateid stateid) {
  if (stateid.epoch == session_.epoch()) {
    Compound compound(wire::Opcode::free_stateid);
    compound.add<wire::FreeStateid>(stateid.value);
    (void)co_await session_.call(task, compound);
  }
}

Async<void> Releases::drain(TimePoint deadline) {
  const Scheduler& clock = session_.scheduler();
  while ((calls_ > 0 || waiting() > 0) && !session_.stopped() && clock.now() < deadline) {
    hasten(kAtOnce);
    co_await call_ended_.wait(nullptr, deadline - clock.now());
  }
}

}  // namespace rpcrdma::client::v4
