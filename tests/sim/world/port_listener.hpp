#pragma once

#include <cerrno>

#include "world/machine.hpp"

namespace rpcrdma::sim {

template <typename Connection>
class PortListener final : public fabric::Listener {
 public:
  static Result<std::unique_ptr<fabric::Listener>, Fault> open(Machine& machine,
                                                               Ports<Connection>& ports,
                                                               std::uint16_t number,
                                                               Port<Connection> port) {
    number = number == 0 ? machine.free_port() : number;
    auto shared = std::make_shared<Port<Connection>>(std::move(port));
    if (!ports.emplace(number, shared).second) {
      return Fault{Reason::port_in_use, EADDRINUSE, "the port is in use"};
    }
    return std::unique_ptr<fabric::Listener>(new PortListener(machine, ports, number, shared));
  }

  ~PortListener() override {
    port_->open = false;
    std::erase_if(ports_, [this](const auto& entry) { return entry.second == port_; });
  }

  Address address() const override { return address_; }

 private:
  PortListener(Machine& machine, Ports<Connection>& ports, std::uint16_t number,
               std::shared_ptr<Port<Connection>> port)
      : alive_(machine.cluster),
        ports_(ports),
        address_(machine.address.with_port(number)),
        port_(std::move(port)) {}

  LeakCounter alive_;
  Ports<Connection>& ports_;
  Address address_;
  std::shared_ptr<Port<Connection>> port_;
};

/// Hands a new connection to the port's process, which drops it if it has stopped listening.
template <typename Connection>
void hand_over(const std::shared_ptr<Port<Connection>>& port, std::unique_ptr<Connection> made) {
  port->process.post([port, connection = std::move(made)]() mutable {
    if (port->open) {
      port->events.on_connection(std::move(connection));
    }
  });
}

}  // namespace rpcrdma::sim
