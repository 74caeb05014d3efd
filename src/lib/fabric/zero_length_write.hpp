#pragma once

// siw replies to a connection request before it starts to watch its socket, so the initiator's
// first frame can lie unread there until another follows. On iWARP an initiator that has heard
// nothing therefore sends zero-length RDMA Writes, at intervals that double. They also release an
// MPA responder that wants to send first, which it may not do until it has received a frame.

#include <chrono>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::fabric {

inline constexpr Duration kFirstZeroWriteDelay = std::chrono::milliseconds(50);
inline constexpr Duration kLastZeroWriteDelay = std::chrono::seconds(2);

}  // namespace rpcrdma::fabric
