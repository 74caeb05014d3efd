#include "lib/rpc/environment.hpp"

#include <unistd.h>

#include <array>
#include <climits>
#include <random>

#include "lib/fabric/providers.hpp"
#include "lib/transport/channel_factories.hpp"
#include "support/lock_limit.hpp"

namespace rpcrdma::rpc {

Environment Environment::real(EventLoop& loop) {
  std::array<char, HOST_NAME_MAX + 1> host_name{};
  ::gethostname(host_name.data(), HOST_NAME_MAX);
  std::random_device chance;
  std::uniform_int_distribution<std::uint64_t> any_word;
  Environment environment{
      .scheduler = loop,
      .resolver = make_system_resolver(loop),
      .network = fabric::make_socket_network(loop),
      .verbs_fabric = fabric::make_verbs_fabric(loop),
      .seed = chance(),
      .host_name = host_name.data(),
      .instance_id = introduction::InstanceId{any_word(chance), any_word(chance)},
      .lockable_bytes = lock_limit().value_or(SIZE_MAX)};
  environment.soft_fabric = fabric::make_soft_fabric(loop, *environment.network);
  return environment;
}

std::unique_ptr<transport::ChannelFactory> Environment::make_channel_factory(
    Transport kind, transport::Settings settings) const {
  settings.tuning = tuning;
  settings.test_device = kind == Transport::rdma;
  if (kind == Transport::tcp) {
    return transport::make_tcp_channel_factory(scheduler, *network, std::move(settings));
  }
  fabric::Fabric& fabric = kind == Transport::rdma ? *verbs_fabric : *soft_fabric;
  return transport::make_rdma_channel_factory(scheduler, fabric, std::move(settings));
}

}  // namespace rpcrdma::rpc
