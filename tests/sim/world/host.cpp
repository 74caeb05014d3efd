#include "world/host.hpp"

#include "lib/fabric/providers.hpp"

namespace rpcrdma::sim {

rpc::Environment Host::environment_on(Process& loop, const transport::Tuning& tuning) {
  rpc::Environment made{.scheduler = loop,
                        .resolver = make_resolver(machine, loop),
                        .network = make_network(machine, loop),
                        .verbs_fabric = fit_card(card, loop, make_fabric(machine, loop)),
                        .seed = static_cast<std::uint32_t>(machine.cluster.world.random().next()),
                        .host_name = machine.name,
                        .tuning = tuning};
  if (is_ours) {
    made.instance_id = {made.seed, Random(made.seed).next()};
  }
  made.soft_fabric = fit_card(card, loop, fabric::make_soft_fabric(loop, *made.network));
  return made;
}

std::vector<rpc::Environment> Host::further_environments(std::size_t count,
                                                         const transport::Tuning& tuning) {
  std::vector<rpc::Environment> made;
  for (std::size_t index = 1; index < count; ++index) {
    if (index == loops.size()) {
      loops.push_back(&machine.cluster.world.spawn());
    }
    made.push_back(environment_on(*loops[index], tuning));
  }
  return made;
}

void Host::thaw() {
  for (Process* loop : loops) {
    loop->thaw();
  }
}

}  // namespace rpcrdma::sim
