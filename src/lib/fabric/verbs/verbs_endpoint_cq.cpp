// Polls a VerbsEndpoint's completion queue, and finds the cause when its queue pair fails.

#include <algorithm>
#include <array>
#include <cerrno>

#include "lib/fabric/faults.hpp"
#include "lib/fabric/verbs/diagnosis.hpp"
#include "lib/fabric/verbs/verbs_endpoint.hpp"

namespace rpcrdma::fabric::verbs {
namespace {

constexpr std::size_t kCompletionsPerPoll = 32;
constexpr std::size_t kPollsPerTurn = 8;

/// How long a flush waits for the completion or event that explains it.
constexpr Duration kCauseTimeout = std::chrono::milliseconds(20);

}  // namespace

void VerbsEndpoint::on_completions() {
  if (queues_->take_cq_event()) {
    poll_for_a_turn();
  } else {
    fail(explain_verb(EIO, "wait for completions", info_.name));
  }
}

// A CQ event costs an interrupt and two system calls. So a busy CQ is not armed, and is polled on
// each turn of the loop until it is empty.
void VerbsEndpoint::poll_for_a_turn() {
  std::size_t found = 0;
  for (std::size_t polls = 0; polls < kPollsPerTurn && found == polls * kCompletionsPerPoll;
       ++polls) {
    found += poll_once();
  }
  if (is_polling() && !keeps_polling(found > 0)) {
    if (!queues_->rearm()) {
      fail(explain_verb(EIO, "wait for completions", info_.name));
    } else if (poll_once() == 0) {
      return;
    }
  }
  if (is_polling()) {
    poll_timer_.start(Duration::zero(), [this] { poll_for_a_turn(); });
  }
}

bool VerbsEndpoint::keeps_polling(bool found_any) {
  const TimePoint now = router_.loop().now();
  if (!found_any && !router_.polling().allows(now)) {
    return false;
  }
  if (!found_any && now - empty_since_.value_or(now) < PollingPolicy::kWindow) {
    empty_since_ = empty_since_.value_or(now);
    return true;
  }
  if (const auto since = std::exchange(empty_since_, std::nullopt)) {
    router_.polling().record(*since, now, found_any);
  }
  return found_any;
}

/// Returns how many completions there were, or 0 if the endpoint has closed.
std::size_t VerbsEndpoint::poll_once() {
  std::array<ibv_wc, kCompletionsPerPoll> room;
  const auto polled = queues_->poll(room);
  if (!polled) {
    fail(explain_verb(EIO, "poll for completions", info_.name));
    return 0;
  }
  const auto is_successful_wr = [](const ibv_wc& completion) {
    return completion.status == IBV_WC_SUCCESS && QueuePair::opcode_of(completion);
  };
  for (auto next = polled->begin(); next != polled->end() && is_polling();) {
    if (next->status != IBV_WC_SUCCESS) {
      on_bad_completion(*next++);
    } else if (state_ == State::flushed) {
      ++next;  // After a flush, an earlier WR of its queue may have been lost.
    } else if (is_successful_wr(*next)) {
      const auto first =
          std::exchange(next, std::find_if_not(next, polled->end(), is_successful_wr));
      if (const std::size_t count = queues_->retire({first, next}); count > 0) {
        observer_->on_completed(count);
      }
    } else {
      zero_write_timer_.cancel();
      observer_->on_received(QueuePair::receive_completion_of(*next++));
    }
  }
  return is_polling() ? polled->size() : 0;
}

void VerbsEndpoint::on_bad_completion(const ibv_wc& completion) {
  const std::optional<Opcode> opcode = QueuePair::opcode_of(completion);
  if (completion.status != IBV_WC_WR_FLUSH_ERR) {
    fail(explain_completion(completion.status, opcode, info_.name));
  } else if (!device_->is_iwarp() && opcode && is_mw_operation(*opcode)) {
    // rxe reports a failed bind or invalidate as merely flushed, and gives no other cause.
    fail_unless_explained(explain_completion(IBV_WC_MW_BIND_ERR, opcode, info_.name),
                          kCauseTimeout);
  } else if (state_ != State::flushed) {
    fail_unless_explained(closed_by_peer(), kCauseTimeout);
  }
}

void VerbsEndpoint::on_disconnected() {
  drain();
  if (is_polling()) {
    device_->read_events();  // The peer may have left over an error that our device has seen.
    fail_unless_explained(closed_by_peer(), Duration::zero());
  } else {
    fail(closed_by_peer());
  }
}

void VerbsEndpoint::fail_unless_explained(Fault fault, Duration timeout) {
  state_ = State::flushed;
  cause_timer_.start(timeout, [this, fault = std::move(fault)] { fail_after_draining(fault); });
}

void VerbsEndpoint::drain() {
  while (is_polling() && poll_once() == kCompletionsPerPoll) {
  }
}

/// Completions from before the failure are still delivered, and a completion in error is the more
/// precise cause.
void VerbsEndpoint::fail_after_draining(Fault fault) {
  drain();
  fail(std::move(fault));
}

void VerbsEndpoint::fail(Fault fault) {
  if (state_ != State::closed) {
    close(CloseMode::abort);
    observer_->on_failed(std::move(fault));
  }
}

}  // namespace rpcrdma::fabric::verbs
