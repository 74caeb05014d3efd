#include "lib/transport/channel_factories.hpp"
#include "lib/transport/rdma/rdma_channel.hpp"
#include "lib/transport/rdma/resources.hpp"

namespace rpcrdma::transport {
namespace {

class RdmaChannelFactory final : public ChannelFactory {
 public:
  RdmaChannelFactory(Scheduler& scheduler, fabric::Fabric& fabric, Settings settings)
      : fabric_(fabric), resources_(scheduler, fabric, std::move(settings)) {}

  Result<std::unique_ptr<Channel>, Fault> connect(const Address& peer) override {
    auto endpoint = fabric_.connect(peer, resources_.settings().path);
    if (!endpoint) {
      return endpoint.error();
    }
    return wrap(std::move(*endpoint), Role::client);
  }

  Result<std::unique_ptr<fabric::Listener>, Fault> listen(
      const Address& local, fabric::ListenerEvents<Channel> events) override {
    return fabric_.listen(
        local, resources_.settings().path,
        fabric::wrapping<fabric::Endpoint>(std::move(events), [this](auto endpoint) {
          return wrap(std::move(endpoint), Role::server);
        }));
  }

  Result<std::unique_ptr<Channel>, Fault> adopt(fabric::DetachedConnection& connection) override {
    auto endpoint = fabric_.adopt(connection);
    if (!endpoint) {
      return endpoint.error();
    }
    return wrap(std::move(*endpoint), Role::server);
  }

  MemoryStatus memory() override { return resources_.pool().status(); }

  bool is_full() const override { return resources_.is_full(); }

 private:
  std::unique_ptr<Channel> wrap(std::unique_ptr<fabric::Endpoint> endpoint, Role role) {
    return std::make_unique<RdmaChannel>(resources_, std::move(endpoint), role);
  }

  fabric::Fabric& fabric_;
  SharedResources resources_;
};

}  // namespace

std::unique_ptr<ChannelFactory> make_rdma_channel_factory(Scheduler& scheduler,
                                                          fabric::Fabric& fabric,
                                                          Settings settings) {
  return std::make_unique<RdmaChannelFactory>(scheduler, fabric, std::move(settings));
}

}  // namespace rpcrdma::transport
