#pragma once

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

/// Everything that a client or server takes from the world: time, names, wires and chance. The
/// simulator supplies its own, and nothing else differs.
struct Environment {
  static Environment real(EventLoop& loop);

  /// The carrier must not outlive this. The settings' tuning is replaced by ours.
  std::unique_ptr<transport::Carrier> make_carrier(Transport kind,
                                                   transport::Settings settings) const;

  Scheduler& scheduler;
  std::unique_ptr<Resolver> resolver;
  std::unique_ptr<fabric::Network> network;
  std::unique_ptr<fabric::Fabric> soft_fabric;
  std::unique_ptr<fabric::Fabric> verbs_fabric;
  std::uint32_t seed = 0;  ///< For XIDs and jitter.
  std::string host_name;
  transport::Tuning tuning;

  /// A server with none is like those of others, and answers no introduction.
  std::optional<introduction::Token> token;
};

}  // namespace rpcrdma::rpc
