#pragma once

// One end of a connection played by hand, for what our own client and server would never send.

#include "../fabric/rig.hpp"
#include "lib/transport/rdma/protocol/header.hpp"
#include "world/testbed_test.hpp"

namespace rpcrdma::transport {

class RawPeerTest : public sim::StageTest {
 protected:
  struct Received {
    Header header;
    Buffer body;
  };

  void TearDown() override;

  /// Connects `peer` to the stage's server.
  void dial_server();

  /// Listens in the server's place. take_connection() then makes `peer` the next one to connect.
  void pose_as_server();
  void take_connection(fabric::Handshake offer = {.outbound_reads = 1});
  Address server_address() const;

  void transmit(const Buffer& message);
  void transmit(const Header& header, const Message& body = {});

  /// The next message, or an empty one after a test failure.
  Received receive();

  /// Waits for all that `peer` has posted. False if its connection failed instead.
  bool drains();

  /// Opens a copy of `bytes` to the other end, as `count` segments of unequal lengths.
  Chunk expose(std::span<const std::byte> bytes, std::size_t count);

  /// What is now in a chunk that expose() made, as far as its lengths say.
  static Buffer contents(const Chunk& chunk);

  std::unique_ptr<fabric::Side> peer = std::make_unique<fabric::Side>();

 private:
  fabric::Fabric& open_fabric(sim::Host& host);
  void establish(fabric::Handshake offer);

  std::optional<rpc::Environment> environment_;
  std::unique_ptr<fabric::Listener> listener_;
  fabric::Memory* inbox_ = nullptr;
  std::size_t taken_ = 0;
};

}  // namespace rpcrdma::transport
