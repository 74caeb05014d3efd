#include "world/host.hpp"

#include "lib/fabric/providers.hpp"

namespace rpcrdma::sim {

rpc::Environment Host::environment(const transport::Tuning& tuning) {
  rpc::Environment made{.scheduler = process,
                        .resolver = make_resolver(machine, process),
                        .network = make_network(machine, process),
                        .verbs_fabric = fit_card(card, process, make_fabric(machine, process)),
                        .seed = static_cast<std::uint32_t>(machine.cluster.world.random().next()),
                        .host_name = machine.name,
                        .tuning = tuning};
  if (is_ours) {
    made.instance_id = {made.seed, Random(made.seed).next()};
  }
  made.soft_fabric = fit_card(card, process, fabric::make_soft_fabric(process, *made.network));
  return made;
}

}  // namespace rpcrdma::sim
