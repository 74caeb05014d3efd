#include "lib/transport/rdma/progress_monitor.hpp"

#include <algorithm>
#include <cerrno>

#include "support/wording.hpp"

namespace rpcrdma::transport {
namespace {

/// Silence can begin just after a tick, so it is reported up to one period later than this.
constexpr int kSilentTicks = 4;

/// About a fifth of the silence timeout. The probe goes out after one silent period, which leaves
/// the device three more in which to retry it. Five periods add up to a little under the timeout,
/// so that the failure is reported in time.
Duration period_for(Duration timeout) { return (timeout - timeout / 20) / (kSilentTicks + 1); }

}  // namespace

ProgressMonitor::ProgressMonitor(Scheduler& scheduler, SendQueue& queue, Mode mode,
                                 Duration timeout, Function<void(Fault)> on_silent)
    : queue_(queue),
      mode_(mode),
      period_(period_for(timeout)),
      on_silent_(std::move(on_silent)),
      timer_(scheduler) {
  timer_.start(period_, [this] { tick(); });
}

void ProgressMonitor::tick() {
  const std::uint64_t moved = queue_.progress().moved;
  const bool progressed = completed_ != queue_.transfers_completed() || moved > most_moved_;
  completed_ = queue_.transfers_completed();
  most_moved_ = std::max(most_moved_, moved);
  const bool heard = std::exchange(heard_, false);
  const bool alive = progressed || (mode_ == Mode::probe ? heard : queue_.idle());
  silent_ticks_ = alive ? 0 : silent_ticks_ + 1;
  if (silent_ticks_ == kSilentTicks) {
    const std::string span = format_duration(period_ * kSilentTicks);
    on_silent_(mode_ == Mode::probe
                   ? Fault{Reason::timeout, ETIMEDOUT, "no answer for " + span}
                   : Fault{Reason::stalled, ETIMEDOUT, "the client moved no data for " + span});
    return;
  }
  timer_.start(period_, [this] { tick(); });
  if (mode_ == Mode::probe && !alive && queue_.idle()) {
    // A device that will not post the probe says nothing about the path.
    queue_.post_probe([this] { heard_ = true; });
  }
}

}  // namespace rpcrdma::transport
