#pragma once

// siw replies to a connection request before it starts to watch its socket, so the caller's first
// frame can lie unread there until another follows. On iWARP a caller that has heard nothing
// therefore sends empty RDMA Writes, at intervals that double. They also free a responder that
// wants to speak first.

#include <chrono>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::fabric {

inline constexpr Duration kFirstNudge = std::chrono::milliseconds(50);
inline constexpr Duration kLastNudge = std::chrono::seconds(2);

}  // namespace rpcrdma::fabric
