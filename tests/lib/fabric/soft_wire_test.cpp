// The soft fabric against a peer that writes its own frames.

#include <algorithm>
#include <cstring>

#include "lib/fabric/soft/frames.hpp"
#include "lib/fabric/soft/mpa.hpp"
#include "rig.hpp"

namespace rpcrdma::fabric::soft {
namespace {

Bytes frame(FrameHeader header, std::span<const std::byte> payload = {}) {
  header.payload_size = static_cast<std::uint32_t>(payload.size());
  std::array<std::byte, kMaxHeaderSize> room{};
  const std::span<std::byte> encoded = encode(header, room);
  Bytes result(encoded.begin(), encoded.end());
  result.insert(result.end(), payload.begin(), payload.end());
  result.resize(result.size() + trailer_size(payload.size()) - kCrcSize);
  Checksum checksum;
  checksum.add(result);
  std::ranges::copy(checksum.bytes(), std::back_inserter(result));
  return result;
}

FrameHeader write_to(RemoteSegment target) {
  return {.operation = Operation::write, .key = target.key, .offset = target.offset};
}

FrameHeader read_of(RemoteSegment source, std::uint32_t sequence) {
  return {.operation = Operation::read_request,
          .sequence = sequence,
          .read = {0x42, 1000, source.length, source.key, source.offset}};
}

/// The raw socket is the initiator, and `server` answers it.
class SoftWire : public FabricTest {
 protected:
  struct Received {
    FrameHeader header;
    Bytes payload;
    bool good_crc = false;
  };

  void SetUp() override { listen(loopback); }

  SetupFrame take_setup(SetupKind kind) {
    EXPECT_TRUE(until([&] { return raw.pull() > 0 && decode_setup(raw.input, kind)->frame; }));
    const SetupFrame setup = decode_setup(raw.input, kind)->frame.value();
    raw.input.erase(raw.input.begin(), raw.input.begin() + std::ssize(encode(setup)));
    return setup;
  }

  SetupFrame open(const SetupFrame& request = {.enhanced = Enhancement{2, 2}}) {
    raw = RawSocket::connect(listener->address());
    raw.send(encode(request));
    take_call(server);
    EXPECT_TRUE(server.endpoint->establish({.inbound_reads = 2, .outbound_reads = 2}));
    return take_setup(SetupKind::reply);
  }

  /// Turns the roles round: `client` calls the raw socket, which is left to answer.
  void be_called() {
    const RawSocket service = RawSocket::listen(loopback);
    dial(client, service.address(), {.inbound_reads = 4, .outbound_reads = 4});
    raw = service.accept().value();
    take_setup(SetupKind::request);
  }

  Received take_frame() {
    EXPECT_TRUE(until([&] { return raw.pull() >= frame_size(raw.input).value_or(SIZE_MAX); }));
    const std::span<const std::byte> whole =
        std::span(raw.input).first(frame_size(raw.input).value());
    const FrameHeader header = decode_header(whole)->value();
    const auto payload = whole.subspan(header_size(header.operation), header.payload_size);
    Received received{header, {payload.begin(), payload.end()}, has_good_crc(whole)};
    raw.input.erase(raw.input.begin(), raw.input.begin() + std::ssize(whole));
    return received;
  }

  void expect_terminate(Violation violation) {
    const FrameHeader header = take_frame().header;
    EXPECT_EQ(header.operation, Operation::terminate);
    EXPECT_EQ(describe(header.violation), describe(violation));
    EXPECT_EQ(server.fault.value().reason, Reason::protocol_error);
  }

  void turn_the_loop() {
    int turns = 0;
    EXPECT_TRUE(until([&] { return ++turns > 1; }));
  }

  RawSocket raw;
};

class SoftWireEitherWay : public SoftWire, public testing::WithParamInterface<bool> {};

TEST_P(SoftWireEitherWay, TakesFramesAByteAtATime) {
  const bool crc = GetParam();
  EXPECT_EQ(open({.crc = crc, .enhanced = Enhancement{2, 2}}).crc, crc);
  Memory& target = server.memory(Bytes(41));
  Memory& inbox = server.memory(Bytes(30));
  ASSERT_EQ(server.endpoint->post_receive(inbox.local()), 0);
  const Bytes data = pattern(41, 1);
  for (const Bytes& one : {frame(write_to(target.remote()), data),
                           frame({.last = false, .sequence = 1}, std::span(data).first(13)),
                           frame(read_of(target.remote(), 1)),
                           frame({.offset = 13, .sequence = 1}, std::span(data).subspan(13, 17))}) {
    for (const std::byte& byte : one) {
      EXPECT_TRUE(server.arrivals.empty());
      raw.send({&byte, 1});
      turn_the_loop();
    }
  }
  ASSERT_TRUE(until([&] { return !server.arrivals.empty(); }));
  EXPECT_TRUE(test::same_bytes(inbox.data, std::span(data).first(30)));
  const Received response = take_frame();
  EXPECT_TRUE(response.header == (FrameHeader{Operation::read_response, true, 41, 0x42, 1000}));
  EXPECT_EQ(response.payload, data);
  EXPECT_EQ(response.good_crc, crc);
}

TEST_P(SoftWireEitherWay, TakesTheLargestFrame) {
  open({.crc = GetParam()});
  const Bytes data = pattern(0xffff - 14, 1);
  Memory& target = server.memory(Bytes(data.size()));
  const Bytes whole = frame(write_to(target.remote()), data);
  for (std::size_t sent = 0; sent < whole.size(); sent += 20000) {
    raw.send(std::span(whole).subspan(sent, std::min<std::size_t>(20000, whole.size() - sent)));
    turn_the_loop();
  }
  EXPECT_TRUE(until([&] { return target.data == data; }));
}

INSTANTIATE_TEST_SUITE_P(Crc, SoftWireEitherWay, testing::Bool());

TEST_F(SoftWire, PlacesNothingFromAFrameWithABadCrc) {
  open({.crc = true});
  Memory& target = server.memory(Bytes(100));
  Bytes damaged = frame(write_to(target.remote()), pattern(100, 1));
  damaged[50] ^= std::byte{1};
  raw.send(damaged);
  expect_terminate(Violation::bad_crc);
  EXPECT_TRUE(target.is_zero());
}

TEST_F(SoftWire, AnswersRevisionOneInKind) {
  const SetupFrame reply = open({.revision = 1, .private_data = pattern(8, 1)});
  EXPECT_EQ(reply.revision, 1);
  EXPECT_FALSE(reply.enhanced);
  EXPECT_EQ(server.endpoint->negotiated().private_data, pattern(8, 1));
  EXPECT_EQ(server.endpoint->negotiated().outbound_reads, 1U);
}

TEST_F(SoftWire, HoldsItsFramesUntilThePeerIsReadyToReceive) {
  const Enhancement granted =
      open({.enhanced = Enhancement{.peer_to_peer = true, .ready_by_read = true}}).enhanced.value();
  EXPECT_TRUE(granted.peer_to_peer && granted.ready_by_read && !granted.ready_by_write);
  server.post({work(Opcode::send, {})});
  turn_the_loop();
  EXPECT_EQ(raw.pull(), 0U);
  raw.send(frame(read_of({}, 1)));
  EXPECT_EQ(take_frame().header.operation, Operation::send);
  EXPECT_EQ(take_frame().header.operation, Operation::read_response);
}

TEST_F(SoftWire, RejectsMarkersAndDropsStrangers) {
  raw = RawSocket::connect(listener->address());
  raw.send(encode({.markers = true}));
  EXPECT_TRUE(take_setup(SetupKind::reply).rejected);
  raw = RawSocket::connect(listener->address());
  raw.send(bytes({0x80, 0, 0, 40}));
  EXPECT_TRUE(until([&] { return raw.pull() == 0 && raw.end; }));
  EXPECT_EQ(caller, nullptr);
}

TEST_F(SoftWire, SilentCallersCannotKeepOthersOut) {
  std::vector<RawSocket> silent;
  while (silent.size() < 260) {
    silent.push_back(RawSocket::connect(listener->address()));
    turn_the_loop();
  }
  connect(client, server);
  silent.front().pull();
  EXPECT_TRUE(silent.front().end);
}

TEST_F(SoftWire, NudgesAResponderThatSaysNothing) {
  be_called();
  raw.send(encode({.kind = SetupKind::reply, .crc = true, .enhanced = Enhancement{4, 4}}));
  const Received nudge = take_frame();
  EXPECT_TRUE(nudge.header == FrameHeader{.operation = Operation::write});
  EXPECT_TRUE(nudge.good_crc);
  EXPECT_EQ(client.completed, 0U);
}

TEST_F(SoftWire, ExplainsAServiceThatHangsUp) {
  be_called();
  raw = {};
  ASSERT_TRUE(until([&] { return client.fault.has_value(); }));
  EXPECT_NE(client.fault->detail.find("plain TCP service"), std::string::npos);
}

TEST_F(SoftWire, ExplainsAServiceThatSaysSomethingElse) {
  be_called();
  raw.send(bytes({'S', 'S', 'H', '-'}));
  ASSERT_TRUE(until([&] { return client.fault.has_value(); }));
  EXPECT_NE(client.fault->detail.find("does not speak iWARP"), std::string::npos);
}

TEST_F(SoftWire, TerminatesOverEachBrokenRule) {
  const Bytes data(8);
  const auto altered = [](Bytes whole, std::size_t position, int value) {
    whole[position] = static_cast<std::byte>(value);
    return whole;
  };
  const Bytes send = frame({.sequence = 1}, data);
  const std::vector<std::pair<Bytes, Violation>> cases{
      {altered(send, 1, 17), Violation::malformed},
      {altered(send, 2, 0x42), Violation::untagged_version},
      {altered(send, 2, 0xc1), Violation::unexpected_operation},
      {altered(send, 3, 0x83), Violation::rdmap_version},
      {altered(send, 3, 0x4f), Violation::unexpected_operation},
      {altered(send, 11, 1), Violation::wrong_queue},
      {frame({.sequence = 2}, data), Violation::wrong_sequence},
      {frame({.offset = 4, .sequence = 1}, data), Violation::wrong_offset},
      {frame({.sequence = 1}, Bytes(9)), Violation::too_long},
      {frame({.operation = Operation::send_invalidate, .key = 0x700, .sequence = 1}),
       Violation::cannot_invalidate},
      {frame({.operation = Operation::read_response}, data), Violation::unexpected_operation},
      {frame(read_of({}, 2)), Violation::wrong_sequence},
      {frame(write_to({}), data), Violation::unknown_key}};
  for (const auto& [hostile, violation] : cases) {
    server.fault.reset();
    open();
    ASSERT_EQ(server.endpoint->post_receive(server.memory(data).local()), 0);
    raw.send(hostile);
    expect_terminate(violation);
    EXPECT_TRUE(server.arrivals.empty());
  }
}

TEST_F(SoftWire, TerminatesOverASendWithNoReceive) {
  open();
  raw.send(frame({.sequence = 1}));
  expect_terminate(Violation::no_buffer);
}

TEST_F(SoftWire, TerminatesOverMoreReadsThanAgreed) {
  open();
  Bytes burst;
  for (std::uint32_t sequence = 1; sequence <= 3; ++sequence) {
    std::ranges::copy(frame(read_of({}, sequence)), std::back_inserter(burst));
  }
  raw.send(burst);
  expect_terminate(Violation::no_buffer);
}

TEST_F(SoftWire, AnOffsetCannotWrapIntoARegion) {
  open();
  Memory& target = server.memory(Bytes(64));
  raw.send(frame(write_to({.key = target.remote().key, .offset = UINT64_MAX - 3}), Bytes(8)));
  expect_terminate(Violation::out_of_bounds);
}

TEST_F(SoftWire, AResponseLandsOnlyInItsOwnRead) {
  for (const int trick : {0, 1, 2, 3}) {
    server.fault.reset();
    open();
    raw.send(frame(write_to({})));
    Memory& pool = server.memory(Bytes(64));
    server.post({work(Opcode::read, {pool.local(0, 32)}, {.key = 7, .length = 32})});
    const ReadRequest request = take_frame().header.read;
    raw.send(frame({.operation = Operation::read_response,
                    .key = trick == 0 ? pool.remote().key : request.sink_key,
                    .offset = request.sink_offset + (trick == 1 ? 32 : 0)},
                   pattern(trick < 2 ? 32 : 27 + 2 * trick, 1)));
    expect_terminate(trick == 0 ? Violation::unknown_sink : Violation::sink_out_of_bounds);
    EXPECT_TRUE(pool.is_zero());
    EXPECT_EQ(server.completed, 0U);
  }
}

TEST_F(SoftWire, OnlyItsOwnWorkCountsAsProgress) {
  open();
  raw.send(frame(write_to({})));
  Memory& sink = server.memory(Bytes(1000));
  server.post({work(Opcode::read, {sink.local()}, {.key = 7, .length = 1000})});
  const ReadRequest request = take_frame().header.read;
  for (std::uint32_t sequence = 1; sequence <= 100; ++sequence) {
    raw.send(frame(write_to({})));
    raw.send(frame(read_of({}, sequence)));
    take_frame();
  }
  EXPECT_LT(server.endpoint->bytes_moved(), 100U);

  const Bytes response =
      frame({.operation = Operation::read_response, .key = request.sink_key}, pattern(1000, 1));
  raw.send(std::span(response).first(600));
  EXPECT_TRUE(until([&] { return server.endpoint->bytes_moved() > 500U; }));
}

TEST_F(SoftWire, AKeyRevokedInMidFrameProtectsTheRest) {
  open();
  Memory& target = server.memory(Bytes(1000));
  const Bytes whole = frame(write_to(target.remote()), pattern(1000, 1));
  raw.send(std::span(whole).first(500));
  ASSERT_TRUE(until([&] { return !target.is_zero(); }));
  target.region.reset();
  const Bytes at_revocation = target.data;
  raw.send(std::span(whole).subspan(500));
  expect_terminate(Violation::unknown_key);
  EXPECT_TRUE(target.data == at_revocation);
}

TEST_F(SoftWire, AKeyRevokedInMidResponseLeaksNothingLater) {
  open();
  constexpr std::byte kSecret{0x5e};
  Memory& source = server.memory(Bytes(64 << 20));
  raw.send(frame(read_of(source.remote(), 1)));
  EXPECT_FALSE(take_frame().header.last);
  source.region.reset();
  std::memset(source.data.data(), std::to_integer<int>(kSecret), source.data.size());
  ASSERT_TRUE(until([&] { return raw.pull() > 0 && raw.end; }));
  EXPECT_EQ(server.fault.value().reason, Reason::protocol_error);
  EXPECT_EQ(std::search_n(raw.input.begin(), raw.input.end(), 8, kSecret), raw.input.end());
}

TEST_F(SoftWire, APeerThatNeverAnswersTheRequestIsGivenUp) {
  be_called();
  ASSERT_TRUE(until([&] { return client.fault.has_value(); }));
  EXPECT_EQ(client.fault->reason, Reason::timeout);
  EXPECT_NE(client.fault->detail.find("handshake got no answer"), std::string::npos);
}

}  // namespace
}  // namespace rpcrdma::fabric::soft
