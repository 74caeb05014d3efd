#pragma once

#include "lib/rpc/environment.hpp"
#include "world/card.hpp"
#include "world/machine.hpp"

namespace rpcrdma::sim {

/// A simulated machine with one process and one card.
struct Host {
  Host(Cluster& cluster, const std::string& name)
      : machine(cluster.add_machine(name)), process(cluster.world.spawn()) {}

  /// For a client or server here. `softrdma` is the production iWARP code, on simulated TCP.
  rpc::Environment environment(const transport::Tuning& tuning = {});

  Machine& machine;
  Process& process;
  Card card;
  bool is_ours = true;  ///< If not, its server knows clients by their addresses alone.
};

}  // namespace rpcrdma::sim
