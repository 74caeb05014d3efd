#pragma once

#include <cstdint>

#include "lib/base/fault.hpp"
#include "lib/transport/rdma/queues/send_queue.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::transport {

/// Notices a peer that no longer takes or gives anything below RPC.
///
/// It counts its own ticks and not elapsed time, so a stall of this process is never blamed on the
/// path.
class PathMonitor {
 public:
  enum class Mode : std::uint8_t {
    /// Completions come from the peer's device, however busy its software is. When there is no
    /// work to complete, a zero-length Write stands in: it needs no credit and no key.
    probe,

    /// Completions prove less than that, so only work that does not advance counts.
    watch_for_stall,
  };

  PathMonitor(Scheduler& scheduler, SendQueue& queue, Mode mode, Duration timeout,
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
