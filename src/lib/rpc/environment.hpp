#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "base/resolver.hpp"
#include "fabric/fabric.hpp"
#include "fabric/stream.hpp"
#include "rpc/introduction.hpp"
#include "rpcrdma/event_loop.hpp"
#include "transport/channel.hpp"
#include "transport/settings.hpp"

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
