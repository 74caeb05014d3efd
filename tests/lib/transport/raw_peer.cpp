#include "raw_peer.hpp"

namespace rpcrdma::transport {
namespace {

constexpr std::size_t kInboxSlots = 32;
constexpr std::size_t kInboxSlotSize = 4096;

}  // namespace

void RawPeerTest::TearDown() {
  peer.reset();
  listener_.reset();
  environment_.reset();
}

fabric::Fabric& RawPeerTest::open_fabric(sim::Host& host) {
  environment_.emplace(environment(host));
  return place.transport == Transport::rdma ? *environment_->verbs_fabric
                                            : *environment_->soft_fabric;
}

void RawPeerTest::establish(fabric::Handshake offer) {
  peer->domain = *peer->endpoint->create_domain();
  ASSERT_TRUE(peer->endpoint->open_queues(peer->domain, {kInboxSlots, kInboxSlots}));
  inbox_ = &peer->memory(fabric::Bytes(kInboxSlots * kInboxSlotSize));
  for (std::size_t slot = 0; slot < kInboxSlots; ++slot) {
    ASSERT_EQ(peer->endpoint->post_receive(inbox_->local(slot * kInboxSlotSize, kInboxSlotSize)),
              0);
  }
  offer.private_data = encode_announcement({kInboxSlotSize, kInboxSlotSize});
  ASSERT_TRUE(peer->endpoint->establish(offer));
  ASSERT_TRUE(run_until([&] { return peer->established || peer->fault; }));
}

Address RawPeerTest::server_address() const {
  return loop ? *Address::parse(url.host, url.port)
              : server_host.machine.address.with_port(url.port);
}

void RawPeerTest::dial_server() {
  peer->adopt(*open_fabric(client_host).connect(server_address(), {}));
  ASSERT_TRUE(run_until([&] { return peer->routed; }));
  establish({.inbound_reads = 4});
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

void RawPeerTest::take_connection(fabric::Handshake offer) {
  ASSERT_TRUE(run_until([&] { return peer->endpoint != nullptr; }));
  establish(std::move(offer));
}

void RawPeerTest::transmit(const Buffer& message) {
  fabric::Memory& memory = peer->memory({message.data(), message.data() + message.size()});
  peer->post({fabric::work(fabric::Opcode::send, {memory.local()})});
}

void RawPeerTest::transmit(const Header& header, const Message& body) {
  transmit(encode_message(header, body));
}

RawPeerTest::Received RawPeerTest::receive() {
  if (!run_until([&] { return peer->arrivals.size() > taken_ || peer->fault; }) ||
      peer->arrivals.size() == taken_) {
    ADD_FAILURE() << "no message came\n" << server_log->transcript() << client_log->transcript();
    return {};
  }
  const std::size_t slot = taken_++;
  DecodedMessage decoded = decode_message(
      std::span(inbox_->data).subspan(slot * kInboxSlotSize, peer->arrivals[slot].length));
  if (decoded.verdict == DecodedMessage::Verdict::wrong_version) {
    decoded.header.error = HeaderError::version;
  }
  return {std::move(decoded.header), Buffer::copy_of(decoded.body)};
}

bool RawPeerTest::drains() {
  return run_until([&] { return peer->completed == peer->posted || peer->fault; }) && !peer->fault;
}

Chunk RawPeerTest::expose(std::span<const std::byte> bytes, std::size_t count) {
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
  for (const fabric::RemoteSegment& segment : chunk) {
    next = std::copy_n(reinterpret_cast<const std::byte*>(segment.offset), segment.length, next);
  }
  return joined;
}

}  // namespace rpcrdma::transport
