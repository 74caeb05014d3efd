#pragma once

// src/lib/rpc is ONC RPC (RFC 5531) above the transports: client/ and multipath/ make calls, and
// server/ and drc/ answer them. This directory has what both ends share. It runs on the loop's
// thread, calls the transport layer, and reaches the outside world only through an Environment.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "lib/base/resolver.hpp"
#include "lib/fabric/fabric.hpp"
#include "lib/fabric/stream.hpp"
#include "lib/rpc/introduction.hpp"
#include "lib/transport/channel.hpp"
#include "lib/transport/settings.hpp"
#include "rpcrdma/event_loop.hpp"

namespace rpcrdma::rpc {

/// Everything that a client or server takes from outside: the clock, the resolver, the network and
/// randomness. The simulator supplies its own, and nothing else differs.
struct Environment {
  static Environment real(EventLoop& loop);

  /// The result must not outlive this object. `settings.tuning` is replaced by our own.
  std::unique_ptr<transport::ChannelFactory> make_channel_factory(
      Transport kind, transport::Settings settings) const;

  Scheduler& scheduler;
  std::unique_ptr<Resolver> resolver;
  std::unique_ptr<fabric::Network> network;
  std::unique_ptr<fabric::Fabric> soft_fabric;
  std::unique_ptr<fabric::Fabric> verbs_fabric;
  std::uint32_t seed = 0;  ///< For XIDs and jitter.
  std::string host_name;
  transport::Tuning tuning;

  /// Without an id, a server answers no introduction, like any other vendor's.
  std::optional<introduction::InstanceId> instance_id;

  std::size_t lockable_bytes = SIZE_MAX;  ///< What the process may pin for RDMA devices.

  // For a loop that a server runs on a thread of its own.
  std::shared_ptr<EventLoop> own_loop;
  std::optional<int> numa_node;  ///< Where that thread is confined to.
};

}  // namespace rpcrdma::rpc
