#pragma once

#include <cstddef>
#include <map>

#include "rpcrdma/event_loop.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::fabric {

/// Until a Closer takes the socket, even the death of the process closes it with a reset. That is
/// how the peer's log tells a crash from a clean stop.
void reset_on_close(int socket);

/// Closes with a reset, which also throws away whatever has not been sent.
void abort_socket(UniqueFd socket);

/// Closes sockets so that what was written to them still arrives.
///
/// The kernel answers input on a closed socket with a reset, and drops the output with it. So a
/// socket with output queued stays open here, its input discarded, until the peer closes too.
class Closer {
 public:
  explicit Closer(EventLoop& loop) : loop_(loop) {}

  void close(UniqueFd socket);

 private:
  static constexpr std::size_t kMaxLingering = 128;
  static constexpr Duration kLongestLinger = std::chrono::seconds(5);

  struct Lingering {
    Lingering(UniqueFd held, EventLoop& loop) : socket(std::move(held)), deadline(loop) {}

    UniqueFd socket;
    EventLoop::Watch watch;
    Timer deadline;
  };

  EventLoop& loop_;
  std::map<int, Lingering> lingering_;
};

}  // namespace rpcrdma::fabric
