#include "raw_peer.hpp"

#include "lib/rpc/rpc_message.hpp"
#include "lib/transport/rdma/protocol/private_data.hpp"
#include "rpcrdma/xdr.hpp"
#include "world/wire.hpp"

namespace rpcrdma::transport {
namespace {

constexpr std::size_t kReceiveBuffers = 32;
constexpr std::size_t kReceiveBufferSize = 4096;

}  // namespace

void RawPeerTest::TearDown() {
  peer.reset();
  listener_.reset();
  environment_.reset();
}

fabric::Fabric& RawPeerTest::open_fabric(sim::Host& host) {
  environment_.emplace(environment(host));
  return backend.transport == Transport::rdma ? *environment_->verbs_fabric
                                              : *environment_->soft_fabric;
}

void RawPeerTest::establish(fabric::ConnectionParams offer) {
  peer->domain = *peer->endpoint->create_domain();
  ASSERT_TRUE(peer->endpoint->open_queues(peer->domain, {kReceiveBuffers, kReceiveBuffers}));
  inbox_ = &peer->memory(fabric::Bytes(kReceiveBuffers * kReceiveBufferSize));
  for (std::size_t index = 0; index < kReceiveBuffers; ++index) {
    ASSERT_EQ(
        peer->endpoint->post_receive(inbox_->local(index * kReceiveBufferSize, kReceiveBufferSize)),
        0);
  }
  offer.private_data = encode_private_data({kReceiveBufferSize, kReceiveBufferSize});
  ASSERT_TRUE(peer->endpoint->establish(offer));
  ASSERT_TRUE(run_until([&] { return peer->established || peer->fault; }));
}

Address RawPeerTest::server_address() const {
  return loop ? *Address::parse(url.host, url.port)
              : server_host.machine.address.with_port(url.port);
}

void RawPeerTest::connect_to_server() {
  peer->adopt(*open_fabric(client_host).connect(server_address(), {}));
  ASSERT_TRUE(run_until([&] { return peer->routed; }));
  establish({.ird = 4});
}

void RawPeerTest::pose_as_server() {
  const auto accept = [this](std::unique_ptr<fabric::Endpoint> endpoint) {
    if (!peer->endpoint) {
      peer->adopt(std::move(endpoint));
    }
  };
  listener_ = *open_fabric(server_host)
                   .listen(*Address::parse(loop ? url.host : "0.0.0.0", 0), {},
                           {accept, [](const Fault& fault) { ADD_FAILURE() << fault.detail; }});
  url.port = listener_->address().port();
}

void RawPeerTest::take_connection(fabric::ConnectionParams offer) {
  ASSERT_TRUE(run_until([&] { return peer->endpoint != nullptr; }));
  establish(std::move(offer));
}

void RawPeerTest::transmit(const Buffer& message) {
  fabric::Memory& memory = peer->memory({message.data(), message.data() + message.size()});
  peer->post({fabric::make_wr(fabric::Opcode::send, {memory.local()})});
}

void RawPeerTest::transmit(const TransportHeader& header, const Message& body) {
  transmit(sim::rdma_message(header, body));
}

RawPeerTest::Received RawPeerTest::receive() {
  if (!run_until([&] { return peer->receive_completions.size() > taken_ || peer->fault; }) ||
      peer->receive_completions.size() == taken_) {
    ADD_FAILURE() << "no message came\n" << server_log->transcript() << client_log->transcript();
    return {};
  }
  const std::size_t index = taken_++;
  DecodedMessage decoded = decode_message(
      std::span(inbox_->data)
          .subspan(index * kReceiveBufferSize, peer->receive_completions[index].length));
  if (decoded.status == DecodedMessage::Status::wrong_version) {
    decoded.header.error = RdmaErrorCode::ERR_VERS;
  }
  return {std::move(decoded.header), Buffer::copy_of(decoded.body)};
}

bool RawPeerTest::drains() {
  return run_until([&] { return peer->completed == peer->posted || peer->fault; }) && !peer->fault;
}

Chunk RawPeerTest::advertise(std::span<const std::byte> bytes, std::size_t count) {
  Chunk chunk;
  for (std::size_t left = count; left > 0; --left) {
    const std::size_t size = left == 1 ? bytes.size() : bytes.size() / left * (2 + left % 3) / 3;
    chunk.push_back(peer->memory({bytes.data(), bytes.data() + size}).remote());
    bytes = bytes.subspan(size);
  }
  return chunk;
}

Buffer RawPeerTest::contents(const Chunk& chunk) {
  Buffer joined = Buffer::allocate(chunk_size(chunk));
  std::byte* next = joined.data();
  for (const fabric::RdmaSegment& segment : chunk) {
    next = std::copy_n(reinterpret_cast<const std::byte*>(segment.offset), segment.length, next);
  }
  return joined;
}

void RawServerTest::make_call(Call call, MemoryRegistration method) {
  const bool is_first = client == nullptr;
  if (is_first) {
    pose_as_server();
    client = &add_client({.memory_registration = method});
  }
  client->call(std::move(call),
               [this](Result<Reply> reply) { replies.push_back(std::move(reply)); });
  if (is_first) {
    take_connection();
  }
}

void RawServerTest::reply_with_bulk(const TransportHeader& call, std::uint32_t size,
                                    std::uint32_t credits) {
  XdrWriter results;
  results.put_u32(size);
  transmit({.xid = call.xid, .credits = credits, .write_list = call.write_list},
           sim::reply_message(call.xid, results.finish()));
}

}  // namespace rpcrdma::transport
