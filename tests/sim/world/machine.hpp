#pragma once

// Simulated machines, the cables between them, and what can go wrong with either.

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "lib/base/fault.hpp"
#include "lib/base/resolver.hpp"
#include "lib/fabric/fabric.hpp"
#include "lib/fabric/stream.hpp"
#include "world/world.hpp"

namespace rpcrdma::sim {

class Machine;

/// One end of a connection, of either kind, as its machine's kernel or card sees it.
///
/// What it sends arrives in order and late. While the path is broken it is held and tried again.
class ConnectionEnd : public std::enable_shared_from_this<ConnectionEnd> {
 public:
  ConnectionEnd(Machine& here, Process& owner) : machine(here), process(&owner) {}
  ConnectionEnd(const ConnectionEnd&) = delete;
  ConnectionEnd& operator=(const ConnectionEnd&) = delete;
  virtual ~ConnectionEnd() = default;

  /// Tells its owner, from the owner's loop.
  virtual void fail(Fault fault) = 0;
  virtual bool is_on_device() const = 0;

  void transmit(Task on_arrival);

  /// Nothing is tried again. What has already left may still arrive.
  void give_up() { given_up_ = true; }
  bool path_is_whole() const;

  Machine& machine;
  Process* process;
  Machine* far_machine = nullptr;  ///< Null if the address is nobody's.
  Address local;
  Address peer;
  bool severed = false;    ///< This connection's packets are dropped, for ever.
  bool forgotten = false;  ///< Its machine no longer knows it.

 private:
  void deliver();

  std::deque<Task> packets_;
  bool given_up_ = false;
};

/// A stream or an endpoint on its way from one process to another.
template <typename Connection>
struct InTransit final : fabric::DetachedConnection {
  std::unique_ptr<Connection> connection;
  ConnectionEnd* end = nullptr;

  static std::unique_ptr<fabric::DetachedConnection> of(std::unique_ptr<Connection> moving,
                                                        ConnectionEnd& its_end) {
    auto made = std::make_unique<InTransit>();
    made->peer = its_end.peer;
    made->connection = std::move(moving);
    made->end = &its_end;
    return made;
  }

  static std::unique_ptr<Connection> arrive(fabric::DetachedConnection& detached, Process& owner) {
    auto& self = static_cast<InTransit&>(detached);
    self.end->process = &owner;
    return std::move(self.connection);
  }
};

/// A listening port. The kernel answers for it even while its process is frozen.
template <typename Connection>
struct Port {
  Process& process;
  fabric::PathOptions options;
  fabric::ListenerEvents<Connection> events;
  bool open = true;
};

template <typename Connection>
using Ports = std::map<std::uint16_t, std::shared_ptr<Port<Connection>>>;

class Cluster;

class Machine {
 public:
  enum class NameService : std::uint8_t { answers, fails, hangs };

  Machine(Cluster& owner, std::string host_name, Address host_address)
      : cluster(owner), name(std::move(host_name)), address(host_address) {}

  /// Both ends of each connection are told at once.
  void reset_connections();

  /// Existing connections go silent, and new ones work, as when a router loses its state.
  void sever_connections();

  /// As a power cut: the other ends are half open, and find out only by sending.
  void forget_connections();

  /// `reason` is device_removed, after which `has_device` is false, or address_changed.
  void disturb_device(Reason reason);

  std::vector<std::shared_ptr<ConnectionEnd>> ends();
  void adopt(const std::shared_ptr<ConnectionEnd>& end);

  /// Its address on the second network, which every machine has a cable to.
  Address second_address() const;

  /// A fresh port, at its address on the network of `peer`.
  Address source_for(const Address& peer);
  std::uint16_t free_port() { return next_port_++; }

  Cluster& cluster;
  const std::string name;
  Address address;
  std::vector<Address> aliases;        ///< Its name has these too, and gives them first.
  bool unplugged = false;              ///< From both networks.
  std::array<bool, 2> cable_cut{};     ///< To one network.
  std::array<bool, 2> cable_jammed{};  ///< As cut, but what was sent arrives afterwards.
  bool rdma_blocked = false;  ///< What `rdma` and `softrdma` send is lost, and `tcp` passes.
  NameService name_service = NameService::answers;

  bool has_device = true;
  bool is_iwarp = false;  ///< Sends and Writes then complete without an acknowledgement.
  std::uint32_t device_generation = 0;

  Ports<fabric::Stream> stream_ports;
  Ports<fabric::Endpoint> device_ports;

 private:
  std::vector<std::weak_ptr<ConnectionEnd>> ends_;
  std::uint16_t next_port_ = 32768;
};

class Cluster {
 public:
  explicit Cluster(std::uint64_t seed) : world(seed) {}

  Machine& add_machine(const std::string& name);
  Machine* find(const Address& address);
  Machine* find(const std::string& name);

  Duration latency = std::chrono::microseconds(50);  ///< The most that one packet takes.
  Duration completion_delay{};                       ///< The latest that a completion comes.
  std::size_t socket_buffer = 64 * 1024;
  std::size_t least_room = 1;  ///< A socket with less than this free does not show as writable.

  /// Checks calls against the credits granted. It takes every Send of a client for a call.
  bool audit_credits = false;

  /// Streams, endpoints, listeners, domains and regions that their owners have not destroyed.
  std::int64_t objects_alive = 0;

  std::deque<Machine> machines;
  World world;
};

/// Counts its owner among Cluster::objects_alive.
class LeakCounter {
 public:
  explicit LeakCounter(Cluster& cluster) : cluster_(cluster) { ++cluster_.objects_alive; }
  LeakCounter(const LeakCounter&) = delete;
  LeakCounter& operator=(const LeakCounter&) = delete;
  ~LeakCounter() { --cluster_.objects_alive; }

 private:
  Cluster& cluster_;
};

std::unique_ptr<Resolver> make_resolver(Machine& machine, Process& process);
std::unique_ptr<fabric::Network> make_network(Machine& machine, Process& process);
std::unique_ptr<fabric::Fabric> make_fabric(Machine& machine, Process& process);

}  // namespace rpcrdma::sim
