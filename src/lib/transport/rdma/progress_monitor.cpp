#include "lib/transport/rdma/progress_monitor.hpp"

#include <algorithm>
#include <cerrno>

#include "support/wording.hpp"

namespace rpcrdma::transport {
namespace {

/// Silence can begin just after a tick, so it is reported up to one period later than this.
constexpr int kSilentTicks = 4;

/// Far longer than a round trip, and far shorter than an ACK timeout.
constexpr Duration kTailDelay = std::chrono::milliseconds(10);
constexpr int kMaxTailProbes = 5;

/// About a fifth of the silence timeout. The probe goes out after one silent period, which leaves
/// the device three more in which to retry it. Five periods add up to a little under the timeout,
/// so that the failure is reported in time.
Duration period_for(Duration timeout) { return (timeout - timeout / 20) / (kSilentTicks + 1); }

}  // namespace

ProgressMonitor::ProgressMonitor(Scheduler& scheduler, SendQueue& queue, Mode mode,
                                 Duration timeout, Function<void(Fault)> on_silent,
                                 Function<bool()> make_null_call)
    : queue_(queue),
      mode_(mode),
      period_(period_for(timeout)),
      on_silent_(std::move(on_silent)),
      make_null_call_(std::move(make_null_call)),
      timer_(scheduler),
      tail_timer_(scheduler) {
  timer_.start(period_, [this] { tick(); });
}

void ProgressMonitor::tick() {
  const std::uint64_t moved = queue_.progress().moved;
  const bool progressed = completed_ != queue_.transfers_completed() || moved > most_moved_;
  completed_ = queue_.transfers_completed();
  most_moved_ = std::max(most_moved_, moved);
  const bool heard = std::exchange(heard_, false);
  const bool is_probing = mode_ != Mode::watch_for_stall;
  const bool is_quiet = !progressed && !(is_probing && heard);
  // With nothing outstanding, silence says nothing about the path.
  silent_ticks_ = is_quiet && (!queue_.idle() || probe()) ? silent_ticks_ + 1 : 0;
  if (silent_ticks_ == kSilentTicks) {
    const std::string span = format_duration(period_ * kSilentTicks);
    on_silent_(is_probing
                   ? Fault{Reason::timeout, ETIMEDOUT, "no answer for " + span}
                   : Fault{Reason::stalled, ETIMEDOUT, "the client moved no data for " + span});
    return;
  }
  timer_.start(period_, [this] { tick(); });
}

bool ProgressMonitor::probe() {
  if (mode_ != Mode::probe) {
    return mode_ == Mode::probe_by_call && make_null_call_();
  }
  if (!probe_.is_queued()) {
    // The rkey is not looked up, but Chelsio's cards end the connection if it is 0.
    probe_.wrs.push_back({.opcode = fabric::Opcode::rdma_write, .remote = {.rkey = 1}});
    queue_.submit(probe_, WrChain::Ending::none);
  }
  note_work();
  return true;
}

/// A peer's device asks for a lost packet when it sees a later one. If the last packet or its ACK
/// is lost, ours waits for the ACK timeout. A probe gives the peer a later packet, as in TCP's tail
/// loss probe (RFC 8985 §7).
void ProgressMonitor::watch_tail(int probes_sent) {
  tail_timer_.start(kTailDelay * (1 << probes_sent),
                    [this, probes_sent, before = queue_.transfers_completed()] {
                      if (queue_.idle()) {
                        return;
                      }
                      if (queue_.transfers_completed() != before) {
                        watch_tail(0);
                        return;
                      }
                      watch_tail(std::min(probes_sent + 1, kMaxTailProbes));
                      // After a zero-length Write, Soft-RoCE fails a Read that is retransmitted.
                      if (probes_sent < kMaxTailProbes && !queue_.is_reading()) {
                        probe();
                      }
                    });
}

}  // namespace rpcrdma::transport
