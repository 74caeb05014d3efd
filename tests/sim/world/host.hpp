#pragma once

#include "lib/rpc/environment.hpp"
#include "world/card.hpp"
#include "world/machine.hpp"

namespace rpcrdma::sim {

/// A simulated machine with one card, and one process that may have several loops.
struct Host {
  Host(Cluster& cluster, const std::string& name)
      : machine(cluster.add_machine(name)), process(cluster.world.spawn()) {}

  /// For a client or server here. `softrdma` is the production iWARP code, on simulated TCP.
  rpc::Environment environment(const transport::Tuning& tuning = {}) {
    return environment_on(process, tuning);
  }

  /// For a server with that many loops in all: those beside `process`.
  std::vector<rpc::Environment> further_environments(std::size_t count,
                                                     const transport::Tuning& tuning = {});

  void thaw();

  Machine& machine;
  Process& process;
  std::vector<Process*> loops{&process};
  Card card;
  bool is_ours = true;  ///< If not, its server knows clients by their addresses alone.

 private:
  rpc::Environment environment_on(Process& loop, const transport::Tuning& tuning);
};

}  // namespace rpcrdma::sim
