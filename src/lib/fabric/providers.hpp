#pragma once

// The real implementations of the fabric's interfaces. None opens anything until it is used.

#include <memory>

#include "lib/fabric/fabric.hpp"
#include "lib/fabric/stream.hpp"
#include "rpcrdma/event_loop.hpp"

namespace rpcrdma::fabric {

/// The kernel's TCP sockets.
std::unique_ptr<Network> make_socket_network(EventLoop& loop);

/// iWARP (RFC 5040, 5041, 5044, 6581) on the streams of `network`, which must outlive it.
std::unique_ptr<Fabric> make_soft_fabric(Scheduler& scheduler, Network& network);

/// RDMA devices, through libibverbs and librdmacm.
std::unique_ptr<Fabric> make_verbs_fabric(EventLoop& loop);

}  // namespace rpcrdma::fabric
