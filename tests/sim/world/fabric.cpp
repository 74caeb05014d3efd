// The fabric's interfaces over simulated queue pairs. The device is a generous one: card.hpp
// narrows it to a real card's limits.

#include "world/port_listener.hpp"
#include "world/queue_pair.hpp"

namespace rpcrdma::sim {
namespace {

Fault no_device() { return {Reason::no_device, ENODEV, "no RDMA device serves that address"}; }

class SimEndpoint final : public fabric::Endpoint {
 public:
  static std::unique_ptr<fabric::Endpoint> wrap(std::shared_ptr<QueuePair> pair) {
    return std::make_unique<SimEndpoint>(std::move(pair));
  }

  explicit SimEndpoint(std::shared_ptr<QueuePair> pair)
      : alive_(pair->machine.cluster),
        pair_(std::move(pair)),
        device_{.name = "sim0",
                .max_queue_depth = 16384,
                .max_send_sge = 32,
                .max_read_sge = 32,
                .max_transfer_size = 1U << 30,
                .max_ird = 16,
                .max_ord = 16,
                .has_memory_windows = true,
                .has_send_with_invalidate = true,
                .write_proves_path = !pair_->machine.is_iwarp} {
    pair_->machine.adopt(pair_);
  }
  ~SimEndpoint() override {
    if (pair_) {
      pair_->destroy();
    }
  }

  void observe(fabric::EndpointObserver& observer) override { pair_->observer = &observer; }
  const fabric::DeviceInfo& device() const override { return device_; }

  Result<std::shared_ptr<fabric::ProtectionDomain>, Fault> create_domain() override {
    return std::shared_ptr<fabric::ProtectionDomain>(std::make_shared<SimDomain>(pair_->machine));
  }

  bool can_use(const fabric::ProtectionDomain& domain) const override {
    return static_cast<const SimDomain&>(domain).is_on_current_device();
  }

  Result<void, Fault> open_queues(std::shared_ptr<fabric::ProtectionDomain> domain,
                                  fabric::QueueDepths /*depths*/) override {
    if (!can_use(*domain)) {
      return no_device();
    }
    pair_->domain = std::static_pointer_cast<SimDomain>(domain);
    return {};
  }

  Result<void, Fault> establish(const fabric::ConnectionParams& offer) override {
    pair_->establish(offer, &wrap);
    return {};
  }

  const fabric::ConnectionParams& negotiated() const override { return pair_->negotiated; }

  Result<fabric::MemoryWindow, Fault> create_window() override {
    return fabric::MemoryWindow{windows_++, pair_->domain->new_key()};
  }

  int post_receive(fabric::Sge segment) override {
    pair_->post_receive(segment);
    return 0;
  }

  fabric::PostResult post(std::span<const fabric::WorkRequest> chain) override {
    for (const fabric::WorkRequest& wr : chain) {
      pair_->post(wr);
    }
    return {chain.size()};
  }

  void close(fabric::CloseMode /*mode*/) override { pair_->close(); }
  std::unique_ptr<fabric::DetachedConnection> detach() override {
    QueuePair& pair = *pair_;
    return InTransit<fabric::Endpoint>::of(wrap(std::move(pair_)), pair);
  }
  Address local() const override { return pair_->local; }
  Address peer() const override { return pair_->peer; }

 private:
  LeakCounter alive_;
  std::shared_ptr<QueuePair> pair_;
  fabric::DeviceInfo device_;
  std::uint32_t windows_ = 0;
};

class SimFabric final : public fabric::Fabric {
 public:
  SimFabric(Machine& machine, Process& process) : machine_(machine), process_(process) {}

  Result<std::unique_ptr<fabric::Endpoint>, Fault> connect(
      const Address& peer, const fabric::PathOptions& /*options*/) override {
    if (!machine_.has_device) {
      return no_device();
    }
    const auto pair = std::make_shared<QueuePair>(machine_, process_);
    pair->far_machine = machine_.cluster.find(peer);
    pair->local = machine_.source_for(peer);
    pair->peer = peer;
    pair->route();
    return SimEndpoint::wrap(pair);
  }

  Result<std::unique_ptr<fabric::Listener>, Fault> listen(
      const Address& local, const fabric::PathOptions& options,
      fabric::ListenerEvents<fabric::Endpoint> events) override {
    if (!machine_.has_device) {
      return no_device();
    }
    return PortListener<fabric::Endpoint>::open(machine_, machine_.device_ports, local.port(),
                                                {process_, options, std::move(events)});
  }

  Result<std::unique_ptr<fabric::Endpoint>, Fault> adopt(
      fabric::DetachedConnection& connection) override {
    return InTransit<fabric::Endpoint>::arrive(connection, process_);
  }

 private:
  Machine& machine_;
  Process& process_;
};

}  // namespace

std::unique_ptr<fabric::Fabric> make_fabric(Machine& machine, Process& process) {
  return std::make_unique<SimFabric>(machine, process);
}

}  // namespace rpcrdma::sim
