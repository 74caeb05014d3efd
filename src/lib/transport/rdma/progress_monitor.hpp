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

    /// On iWARP a completion does not prove the path, so only outstanding WRs that make no progress
    /// count as a failure.
    watch_for_stall,
  };

  ProgressMonitor(Scheduler& scheduler, SendQueue& queue, Mode mode, Duration timeout,
                  Function<void(Fault)> on_silent);

  void heard_from_peer() { heard_ = true; }
  void stop() { timer_.cancel(); }

 private:
  void tick();

  SendQueue& queue_;
  Mode mode_;
  Duration period_;
  Function<void(Fault)> on_silent_;
  Timer timer_;
  std::uint64_t completed_ = 0;
  std::uint64_t most_moved_ = 0;
  bool heard_ = false;
  int silent_ticks_ = 0;
};

}  // namespace rpcrdma::transport
