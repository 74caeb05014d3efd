#pragma once

#include <cstdint>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/channel.hpp"
#include "lib/transport/memory/buffer_pool.hpp"
#include "lib/transport/rdma/queues/send_queue.hpp"
#include "lib/transport/wait.hpp"
#include "rpcrdma/memory.hpp"

namespace rpcrdma::transport {

/// What the two ends settled on for the life of a connection.
struct Terms {
  std::uint32_t send_threshold = 0;
  std::uint32_t receive_threshold = 0;
  std::uint32_t read_depth = 0;  ///< Of Reads from the server.
  bool may_invalidate_remotely = false;
};

/// How many calls may be in flight in one direction, as far as our own receive buffers go.
class Slots {
 public:
  virtual ~Slots() = default;
  virtual std::uint32_t available() const = 0;
  virtual std::uint32_t most() const = 0;

  /// Demand has reached what is available. More may come of it, if memory allows.
  virtual void want_more() = 0;
};

/// What a connection lends to its requester and its responder.
struct Link {
  fabric::Endpoint& endpoint;
  SendQueue& queue;
  BufferPool& pool;
  const BufferPool::Zone& zone;
  Waits& waits;
  Terms terms;

  /// Goes deaf once the connection has closed, so callers need not check.
  ChannelObserver& observer;

  /// The connection's one way to fail. The observer hears of it later, from the loop.
  Function<void(Fault)> fail;
};

}  // namespace rpcrdma::transport
