#include "lib/rpc/server/loop_balancer.hpp"

#include <tuple>

namespace rpcrdma::rpc {

LoopBalancer::LoopBalancer(const std::vector<std::optional<int>>& numa_nodes) {
  for (const std::optional<int> node : numa_nodes) {
    loads_.push_back({.numa_node = node});
  }
}

std::unique_ptr<LoopBalancer::Assignment> LoopBalancer::assign(
    Transport transport, const fabric::DetachedConnection& connection, std::size_t eligible) {
  const Address host = connection.peer.with_port(0);
  const auto rank = [&](Load& load) {
    const TransportLoad& alike = load.by_transport[transport];
    const auto own = load.by_host.find(host);
    return std::tuple(alike.is_full, connection.numa_node && load.numa_node != connection.numa_node,
                      own == load.by_host.end() ? 0 : own->second, alike.connections,
                      load.connections);
  };
  const std::scoped_lock lock(mutex_);
  // The first loop loses every tie, since it also has the listeners and the application's work.
  std::size_t best = 0;
  for (std::size_t loop = 1; loop < eligible; ++loop) {
    best = rank(loads_[loop]) <= rank(loads_[best]) ? loop : best;
  }
  Load& load = loads_[best];
  ++load.connections;
  ++load.by_transport[transport].connections;
  ++load.by_host[host];
  return std::make_unique<Assignment>(*this, best, transport, host);
}

void LoopBalancer::release(const Assignment& assignment) {
  const std::scoped_lock lock(mutex_);
  Load& load = loads_[assignment.loop_];
  --load.connections;
  TransportLoad& alike = load.by_transport[assignment.transport_];
  alike = {.connections = alike.connections - 1};
  if (const auto own = load.by_host.find(assignment.host_); --own->second == 0) {
    load.by_host.erase(own);
  }
}

void LoopBalancer::Assignment::note_full() const {
  const std::scoped_lock lock(balancer_.mutex_);
  balancer_.loads_[loop_].by_transport[transport_].is_full = true;
}

}  // namespace rpcrdma::rpc
