#include "world/machine.hpp"

#include <algorithm>
#include <cerrno>

#include "rpcrdma/url.hpp"

namespace rpcrdma::sim {
namespace {

using namespace std::chrono_literals;

/// Long enough that a new attempt usually beats an old one that was held up.
constexpr Duration kLongestRetransmit = 2s;

std::size_t network_of(const Address& address) { return address.octets()[0] == 198 ? 1 : 0; }

class NameService final : public Resolver {
 public:
  NameService(Machine& machine, Process& process) : machine_(machine), process_(process) {}

  void resolve(const std::string& host, std::uint16_t port, AddressFamily /*family*/,
               Function<void(LookupResult)> on_done) override {
    LookupResult outcome = Fault{Reason::name_lookup, EAGAIN, "the name does not resolve"};
    const Machine* named = machine_.cluster.find(host);
    if (const std::optional<Address> numeric = Address::parse(host, port)) {
      outcome = std::vector{*numeric};
    } else if (machine_.name_service == Machine::NameService::hangs) {
      return;
    } else if (named != nullptr && machine_.name_service == Machine::NameService::answers) {
      std::vector<Address> addresses = named->aliases;
      addresses.push_back(named->address);
      for (Address& address : addresses) {
        address = address.with_port(port);
      }
      outcome = std::move(addresses);
    }
    process_.post(
        [alive = std::weak_ptr(alive_), answer = std::move(outcome), handler = std::move(on_done)] {
          if (!alive.expired()) {
            handler(answer);
          }
        });
  }

 private:
  Machine& machine_;
  Process& process_;
  std::shared_ptr<bool> alive_ = std::make_shared<bool>();
};

}  // namespace

bool ConnectionEnd::path_is_whole() const {
  const std::uint16_t tcp_port = default_port(Transport::tcp);
  const bool is_rdma = local.port() != tcp_port && peer.port() != tcp_port;
  const auto passes = [&](const Machine& side) {
    return !side.unplugged && !side.cable_cut[network_of(peer)] &&
           !side.cable_jammed[network_of(peer)] && !(is_rdma && side.rdma_blocked);
  };
  return far_machine != nullptr && !severed &&
         (far_machine == &machine || (passes(machine) && passes(*far_machine)));
}

void ConnectionEnd::transmit(Task on_arrival) {
  if (forgotten) {
    return;
  }
  packets_.push_back(std::move(on_arrival));
  if (packets_.size() == 1) {
    World& world = machine.cluster.world;
    world.after(world.random().up_to(machine.cluster.latency),
                [self = shared_from_this()] { self->deliver(); });
  }
}

void ConnectionEnd::deliver() {
  World& world = machine.cluster.world;
  if (!path_is_whole()) {
    const bool is_jammed = machine.cable_jammed[network_of(peer)];
    if ((given_up_ && !is_jammed) || severed || forgotten || far_machine == nullptr) {
      packets_.clear();
    } else {
      world.after(kLongestRetransmit / 10 + world.random().up_to(kLongestRetransmit),
                  [self = shared_from_this()] { self->deliver(); });
    }
    return;
  }
  const Task arrive = std::move(packets_.front());
  packets_.pop_front();
  if (!packets_.empty()) {
    // Packets that left together mostly arrive together.
    const Duration gap = world.random().chance(75) ? Duration() : machine.cluster.latency;
    world.after(world.random().up_to(gap), [self = shared_from_this()] { self->deliver(); });
  }
  arrive();
}

Address Machine::second_address() const {
  return *Address::parse("198.51.100." + std::to_string(address.octets().back()), 0);
}

Address Machine::source_for(const Address& peer) {
  return (network_of(peer) == 0 ? address : second_address()).with_port(free_port());
}

void Machine::adopt(const std::shared_ptr<ConnectionEnd>& end) {
  std::erase_if(ends_, [](const auto& other) { return other.expired(); });
  if (std::ranges::none_of(ends_, [&](const auto& other) { return other.lock() == end; })) {
    ends_.push_back(end);
  }
}

std::vector<std::shared_ptr<ConnectionEnd>> Machine::ends() {
  std::vector<std::shared_ptr<ConnectionEnd>> alive;
  for (const auto& weak : ends_) {
    if (auto end = weak.lock()) {
      alive.push_back(std::move(end));
    }
  }
  return alive;
}

void Machine::reset_connections() {
  for (Machine& machine : cluster.machines) {
    for (const auto& end : machine.ends()) {
      if (&machine == this || end->far_machine == this) {
        end->fail({Reason::peer_reset, ECONNABORTED, "the connection was aborted"});
      }
    }
  }
}

void Machine::sever_connections() {
  for (Machine& machine : cluster.machines) {
    for (const auto& end : machine.ends()) {
      end->severed = end->severed || &machine == this || end->far_machine == this;
    }
  }
}

void Machine::forget_connections() {
  for (const auto& end : ends()) {
    end->forgotten = true;
  }
}

void Machine::disturb_device(Reason reason) {
  const Fault fault{reason, ENODEV, std::string(to_string(reason))};
  has_device = has_device && reason != Reason::device_removed;
  ++device_generation;
  for (const auto& end : ends()) {
    if (end->is_on_device()) {
      end->forgotten = true;
      end->fail(fault);
    }
  }
  for (const auto& [number, lost] : std::exchange(device_ports, {})) {
    lost->process.post([port = lost, fault] {
      if (std::exchange(port->open, false)) {
        port->events.on_lost(fault);
      }
    });
  }
}

Machine& Cluster::add_machine(const std::string& name) {
  const std::string address = "192.0.2." + std::to_string(machines.size() + 1);
  return machines.emplace_back(*this, name, *Address::parse(address, 0));
}

Machine* Cluster::find(const Address& address) {
  const auto found =
      std::ranges::find_if(machines, [host = address.with_port(0)](const Machine& machine) {
        return machine.address == host || std::ranges::count(machine.aliases, host) > 0 ||
               (network_of(host) == 1 && machine.second_address() == host);
      });
  return found == machines.end() ? nullptr : &*found;
}

Machine* Cluster::find(const std::string& name) {
  const auto found = std::ranges::find(machines, name, &Machine::name);
  return found == machines.end() ? nullptr : &*found;
}

std::unique_ptr<Resolver> make_resolver(Machine& machine, Process& process) {
  return std::make_unique<NameService>(machine, process);
}

}  // namespace rpcrdma::sim
