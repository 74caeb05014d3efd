#pragma once

#include <cstdint>

#include "lib/base/fault.hpp"
#include "lib/transport/rdma/queues/send_queue.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::transport {

/// Detects a path or peer on which no WR completes and no message arrives.
///
/// It counts its own ticks and not elapsed time, so a stall of this process is never blamed on the
/// path.
class ProgressMonitor {
 public:
  enum class Mode : std::uint8_t {
    /// A completion proves that the peer's device answered, however busy its software is. When no
    /// WR is outstanding, a zero-length Write serves as a probe: it needs no credit and no rkey.
    probe,

    /// As `probe`, for a peer that takes no zero-length Write. The Send of a NULL call takes its
    /// place, so nothing is learnt while every credit is in use.
    probe_by_call,

    /// On iWARP a completion does not prove the path, so only outstanding WRs that make no progress
    /// count as a failure.
    watch_for_stall,
  };

  ProgressMonitor(Scheduler& scheduler, SendQueue& queue, Mode mode, Duration timeout,
                  Function<void(Fault)> on_silent, Function<bool()> make_null_call);

  void heard_from_peer() {
    heard_ = true;
    note_work();
  }

  /// WRs may be posted in this turn.
  void note_work() {
    if (mode_ == Mode::probe && !tail_timer_.armed()) {
      watch_tail(0);
    }
  }

  void stop() {
    timer_.cancel();
    tail_timer_.cancel();
  }

 private:
  /// Nothing waits for its completion, so it can be submitted again as soon as it is posted.
  struct Probe final : WrChain {
    explicit Probe(ProgressMonitor& owner) : monitor(owner) {}

    void on_completed() override {}

    /// A device that will not post the probe says nothing about the path.
    void on_refused(const PostFailure& /*failure*/) override { monitor.heard_ = true; }

    ProgressMonitor& monitor;
  };

  void tick();
  bool probe();
  void watch_tail(int probes_sent);

  SendQueue& queue_;
  Mode mode_;
  Duration period_;
  Function<void(Fault)> on_silent_;
  Function<bool()> make_null_call_;
  Probe probe_{*this};
  Timer timer_;
  Timer tail_timer_;
  std::uint64_t completed_ = 0;
  std::uint64_t most_moved_ = 0;
  bool heard_ = false;
  int silent_ticks_ = 0;
};

}  // namespace rpcrdma::transport
