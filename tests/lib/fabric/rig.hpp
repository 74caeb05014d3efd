#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lib/fabric/providers.hpp"
#include "support/unique_fd.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::fabric {

using Bytes = std::vector<std::byte>;

Bytes bytes(std::initializer_list<int> values);
Bytes pattern(std::size_t size, std::uint64_t seed);

constexpr AccessFlags kAllAccess{.local_write = true, .remote_read = true, .remote_write = true};

/// The local addresses of RDMA devices that RPCRDMA_TEST_RDMA_ADDRESS lists, between spaces.
std::vector<Address> rdma_addresses();

/// Registered bytes.
struct Memory {
  Sge local(std::size_t offset, std::size_t length);
  Sge local() { return local(0, data.size()); }
  RdmaSegment remote(std::size_t offset, std::size_t length) const;
  RdmaSegment remote() const { return remote(0, data.size()); }
  bool is_zero() const { return data == Bytes(data.size()); }

  Bytes data;
  std::unique_ptr<MemoryRegion> region;
};

WorkRequest make_wr(Opcode opcode, std::initializer_list<Sge> local, RdmaSegment remote = {});

/// One end of a connection, and all that it has been told.
struct Side final : EndpointObserver {
  void adopt(std::unique_ptr<Endpoint> made);

  /// In `domain`, or else in a new one.
  void open_queues();

  Memory& memory(Bytes data, AccessFlags access = kAllAccess);
  void post(std::initializer_list<WorkRequest> chain);

  /// Posts a bind under the window's next key, and returns what to tell the peer.
  RdmaSegment bind(MemoryWindow& window, Memory& over, Sge range, AccessFlags access);

  void on_routed() override { routed = true; }
  void on_established() override { established = true; }
  void on_received(ReceiveCompletion wc) override;
  void on_completed(std::size_t count) override;
  void on_failed(Fault cause) override;

  static inline const QueueDepths kDepths{.send = 64, .receive = 64};

  bool routed = false;
  bool established = false;
  std::vector<ReceiveCompletion> receive_completions;
  std::size_t posted = 0;
  std::size_t completed = 0;
  std::optional<Fault> fault;

  std::shared_ptr<ProtectionDomain> domain;
  std::vector<std::unique_ptr<Memory>> memories;
  std::unique_ptr<Endpoint> endpoint;
};

/// A loop with sockets on it.
class LoopTest : public testing::Test {
 protected:
  [[nodiscard]] bool until(const std::function<bool()>& done);

  std::unique_ptr<EventLoop> loop = *EventLoop::create();
  std::unique_ptr<Network> network = make_socket_network(*loop);
  const Address loopback = *Address::parse("127.0.0.1", 0);
};

/// A fabric that listens, and a connection to itself.
class FabricTest : public LoopTest {
 protected:
  void listen(const Address& local);

  /// Takes `from` as far as establish().
  void start_connect(Side& from, const Address& peer, const ConnectionParams& offer);
  void take_call(Side& to);
  void connect(Side& from, Side& to);

  /// Waits for everything that `side` has posted, and says why if it failed instead.
  testing::AssertionResult completes(Side& side);

  std::unique_ptr<Fabric> fabric = make_soft_fabric(*loop, *network);
  std::unique_ptr<Listener> listener;
  std::optional<Fault> listener_fault;
  std::unique_ptr<Side> caller;  ///< Holds an incoming endpoint until take_call().
  Side client;
  Side server;
};

/// A plain, non-blocking socket, for playing a peer that the fabric did not make.
class RawSocket {
 public:
  static RawSocket listen(const Address& local);
  static RawSocket connect(const Address& peer);

  RawSocket() = default;
  int get() const { return socket_.get(); }
  Address address() const;
  std::optional<RawSocket> accept() const;
  void send(std::span<const std::byte> data) const;

  /// Moves what has arrived into `input`, and returns how much is there now.
  std::size_t pull();

  /// Drops every packet for this socket, as a cut cable would.
  void go_silent() const;

  Bytes input;
  std::optional<int> end;  ///< 0 after an orderly close, and else an errno value.

 private:
  explicit RawSocket(int socket);

  UniqueFd socket_;
};

}  // namespace rpcrdma::fabric
