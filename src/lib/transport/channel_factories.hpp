#pragma once

#include <memory>

#include "lib/fabric/fabric.hpp"
#include "lib/fabric/stream.hpp"
#include "lib/transport/channel.hpp"
#include "lib/transport/settings.hpp"

namespace rpcrdma::transport {

/// Record marking (RFC 5531 §11).
std::unique_ptr<ChannelFactory> make_tcp_channel_factory(Scheduler& scheduler,
                                                         fabric::Network& network,
                                                         Settings settings);

/// RPC-over-RDMA version 1 (RFC 8166, 8167, 8797).
std::unique_ptr<ChannelFactory> make_rdma_channel_factory(Scheduler& scheduler,
                                                          fabric::Fabric& fabric,
                                                          Settings settings);

}  // namespace rpcrdma::transport
