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
                .max_write_segments = 32,
                .max_read_segments = 32,
                .max_transfer_size = 1U << 30,
                .max_inbound_reads = 16,
                .max_outbound_reads = 16,
                .has_windows = true,
                .has_send_with_invalidate = true,
                .write_proves_path = !pair_->machine.is_iwarp} {
    pair_->machine.adopt(pair_);
  }
  ~SimEndpoint() override { pair_->destroy(); }

  void observe(fabric::EndpointObserver& observer) override { pair_->observer = &observer; }
  const fabric::DeviceInfo& device() const override { return device_; }

  Result<std::shared_ptr<fabric::Domain>, Fault> create_domain() override {
    return std::shared_ptr<fabric::Domain>(std::make_shared<Keys>(pair_->machine));
  }

  bool can_use(const fabric::Domain& domain) const override {
    return static_cast<const Keys&>(domain).is_on_current_device();
  }

  Result<void, Fault> open_queues(std::shared_ptr<fabric::Domain> domain,
                                  fabric::QueueDepths /*depths*/) override {
    if (!can_use(*domain)) {
      return no_device();
    }
    pair_->keys = std::static_pointer_cast<Keys>(domain);
    return {};
  }

  Result<void, Fault> establish(const fabric::Handshake& offer) override {
    pair_->establish(offer, &wrap);
    return {};
  }

  const fabric::Handshake& negotiated() const override { return pair_->negotiated; }

  Result<fabric::Window, Fault> create_window() override {
    return fabric::Window{windows_++, pair_->keys->new_key()};
  }

  int post_receive(fabric::LocalSegment segment) override {
    pair_->post_receive(segment);
    return 0;
  }

  fabric::PostOutcome post(std::span<const fabric::Work> chain) override {
    for (const fabric::Work& work : chain) {
      pair_->post(work);
    }
    return {chain.size()};
  }

  void close(fabric::CloseMode /*mode*/) override { pair_->close(); }
  Address local() const override { return pair_->local; }
  Address peer() const override { return pair_->peer; }

 private:
  Alive alive_;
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

 private:
  Machine& machine_;
  Process& process_;
};

}  // namespace

std::unique_ptr<fabric::Fabric> make_fabric(Machine& machine, Process& process) {
  return std::make_unique<SimFabric>(machine, process);
}

}  // namespace rpcrdma::sim
