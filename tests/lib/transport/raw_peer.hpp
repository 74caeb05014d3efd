#pragma once

// One end of a connection played by hand, for what our own client and server would never send.

#include <deque>

#include "../fabric/rig.hpp"
#include "lib/transport/rdma/protocol/header.hpp"
#include "world/testbed_test.hpp"

namespace rpcrdma::transport {

class RawPeerTest : public sim::TestbedTest {
 protected:
  struct Received {
    TransportHeader header;
    Buffer body;
  };

  void TearDown() override;

  /// Connects `peer` to the testbed's server.
  void connect_to_server();

  /// Listens in the server's place. take_connection() then makes `peer` the next one to connect.
  void pose_as_server();
  void take_connection(fabric::ConnectionParams offer = {.ord = 1});
  Address server_address() const;

  void transmit(const Buffer& message);
  void transmit(const TransportHeader& header, const Message& body = {});

  /// The next message, or an empty one after a test failure.
  Received receive();

  /// Waits for all that `peer` has posted. False if its connection failed instead.
  bool drains();

  /// Opens a copy of `bytes` to the other end, as `count` segments of unequal lengths.
  Chunk advertise(std::span<const std::byte> bytes, std::size_t count);

  /// What is now in a chunk that advertise() made, as far as its lengths say.
  static Buffer contents(const Chunk& chunk);

  std::unique_ptr<fabric::Side> peer = std::make_unique<fabric::Side>();

 private:
  fabric::Fabric& open_fabric(sim::Host& host);
  void establish(fabric::ConnectionParams offer);

  std::optional<rpc::Environment> environment_;
  std::unique_ptr<fabric::Listener> listener_;
  fabric::Memory* inbox_ = nullptr;
  std::size_t taken_ = 0;
};

/// Our client, with `peer` as its server.
class RawServerTest : public RawPeerTest {
 protected:
  void TearDown() override {
    RawPeerTest::TearDown();
    destroy_clients();
  }

  /// Makes a call whose outcome goes to `replies`. The first call starts the client, with `method`.
  void make_call(Call call, MemoryRegistration method);

  /// Replies that the call's Write chunk holds `size` bytes, and grants `credits`.
  void reply_with_bulk(const TransportHeader& call, std::uint32_t size, std::uint32_t credits);

  rpc::ClientCore* client = nullptr;
  std::deque<Result<Reply>> replies;
};

}  // namespace rpcrdma::transport
