#pragma once

#include <cstdint>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/channel.hpp"
#include "lib/transport/memory/buffer_pool.hpp"
#include "lib/transport/rdma/queues/send_queue.hpp"
#include "lib/transport/wait.hpp"
#include "rpcrdma/memory.hpp"

namespace rpcrdma::transport {

/// What the two ends negotiated for the life of a connection: the inline thresholds and remote
/// invalidation (RFC 8797), and the Read depth.
struct NegotiatedLimits {
  std::uint32_t inline_send_threshold = 0;
  std::uint32_t inline_receive_threshold = 0;
  std::uint32_t read_depth = 0;  ///< RDMA Reads that the server may have in flight.
  bool may_invalidate_remotely = false;
};

/// What an RdmaChannel shares with its requester and its responder.
struct ChannelContext {
  fabric::Endpoint& endpoint;
  SendQueue& queue;
  BufferPool& pool;
  const BufferPool::MrPool& mr_pool;
  Waits& waits;
  NegotiatedLimits negotiated;

  ChannelObserver* const& observer;  ///< The channel's present one.

  /// The connection's one way to fail. The observer hears of it later, from the loop.
  Function<void(Fault)> fail;
};

}  // namespace rpcrdma::transport
