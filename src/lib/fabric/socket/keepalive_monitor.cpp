#include "lib/fabric/socket/keepalive_monitor.hpp"

#include <linux/tcp.h>
#include <netinet/in.h>

#include <algorithm>

#include "lib/fabric/socket/options.hpp"

namespace rpcrdma::fabric {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr int kTcpRtoMaxMs = 44;  // TCP_RTO_MAX_MS, from Linux 6.15.

/// Longer than any delayed acknowledgement.
constexpr Duration kShortestInterval = milliseconds(250);

struct Keepalive {
  int idle_seconds;
  int interval_seconds;
  int probes;
};

Keepalive plan_keepalive(Duration timeout) {
  const auto total = static_cast<int>(
      std::clamp<seconds>(std::chrono::floor<seconds>(timeout), seconds(2), std::chrono::hours(9))
          .count());
  const int interval = std::max(1, total / 6);
  const int probes = std::min(total - 1, 3);
  return {total - probes * interval, interval, probes};
}

bool ack_is_outstanding(const tcp_info& info) {
  // One probe can be lost, or ignored by the peer's rate limit, and the next be minutes away.
  if (info.tcpi_probes >= 2) {
    return true;
  }
  // Data beyond a closed window stays unacknowledged although each resend is answered.
  return info.tcpi_unacked > 0 &&
         (info.tcpi_snd_wnd > 0 || info.tcpi_last_data_sent < info.tcpi_last_ack_recv);
}

}  // namespace

KeepaliveMonitor::KeepaliveMonitor(Scheduler& scheduler, Duration timeout,
                                   Function<void(Duration)> on_silent)
    : scheduler_(scheduler),
      silence_limit_(timeout / 5 * 4),
      interval_(std::max(timeout / 12, kShortestInterval)),
      on_silent_(std::move(on_silent)),
      timer_(scheduler) {}

void KeepaliveMonitor::start(int socket) {
  socket_ = socket;
  const Keepalive plan = plan_keepalive(silence_limit_);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, plan.idle_seconds);
  set_option(socket, IPPROTO_TCP, TCP_KEEPINTVL, plan.interval_seconds);
  set_option(socket, IPPROTO_TCP, TCP_KEEPCNT, plan.probes);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);

  // Keeps window probes frequent. The bounds are the kernel's, and an older one just refuses.
  const auto longest_gap = std::clamp<milliseconds>(
      std::chrono::floor<milliseconds>(silence_limit_ / 4), seconds(1), seconds(120));
  set_option(socket, IPPROTO_TCP, kTcpRtoMaxMs, static_cast<int>(longest_gap.count()));
}

void KeepaliveMonitor::stop() {
  socket_ = -1;
  timer_.cancel();
}

Duration KeepaliveMonitor::keepalive_timeout() const {
  const Keepalive plan = plan_keepalive(silence_limit_);
  return seconds(plan.idle_seconds + plan.probes * plan.interval_seconds);
}

void KeepaliveMonitor::schedule() {
  if (socket_ >= 0) {
    timer_.start(interval_, [this] { inspect(); });
  }
}

void KeepaliveMonitor::inspect() {
  const std::optional<TimePoint> unacked_at = std::exchange(unacked_at_, std::nullopt);
  tcp_info info{};
  socklen_t size = sizeof info;
  if (::getsockopt(socket_, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
      (info.tcpi_unacked == 0 && info.tcpi_notsent_bytes == 0)) {
    return;  // Keepalive takes over.
  }
  if (ack_is_outstanding(info)) {
    // A long silence alone proves nothing, since the unacknowledged data may have gone out just
    // now.
    const TimePoint now = scheduler_.now();
    const milliseconds silence(std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv));
    if (unacked_at && silence >= now - *unacked_at && silence >= silence_limit_) {
      on_silent_(silence);
      return;
    }
    unacked_at_ = now;
  }
  schedule();
}

}  // namespace rpcrdma::fabric
