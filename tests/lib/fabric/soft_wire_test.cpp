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
  Crc32c checksum;
  checksum.add(result);
  std::ranges::copy(checksum.bytes(), std::back_inserter(result));
  return result;
}

FrameHeader write_to(RdmaSegment target) {
  return {.opcode = RdmapOpcode::write, .stag = target.rkey, .offset = target.offset};
}

FrameHeader read_of(RdmaSegment source, std::uint32_t msn) {
  return {.opcode = RdmapOpcode::read_request,
          .msn = msn,
          .read = {0x42, 1000, source.length, source.rkey, source.offset}};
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

  MpaFrame take_mpa_frame(MpaFrameKind kind) {
    EXPECT_TRUE(until([&] { return raw.pull() > 0 && decode_mpa(raw.input, kind)->frame; }));
    const MpaFrame setup = decode_mpa(raw.input, kind)->frame.value();
    raw.input.erase(raw.input.begin(), raw.input.begin() + std::ssize(encode(setup)));
    return setup;
  }

  MpaFrame open(const MpaFrame& request = {.enhanced = EnhancedData{2, 2}}) {
    raw = RawSocket::connect(listener->address());
    raw.send(encode(request));
    take_call(server);
    EXPECT_TRUE(server.endpoint->establish({.ird = 2, .ord = 2}));
    return take_mpa_frame(MpaFrameKind::reply);
  }

  /// Turns the roles round: `client` calls the raw socket, which is left to answer.
  void be_called() {
    const RawSocket service = RawSocket::listen(loopback);
    start_connect(client, service.address(), {.ird = 4, .ord = 4});
    raw = service.accept().value();
    take_mpa_frame(MpaFrameKind::request);
  }

  Received take_frame() {
    EXPECT_TRUE(until([&] { return raw.pull() >= frame_size(raw.input).value_or(SIZE_MAX); }));
    const std::span<const std::byte> whole =
        std::span(raw.input).first(frame_size(raw.input).value());
    const FrameHeader header = decode_header(whole)->value();
    const auto payload = whole.subspan(header_size(header.opcode), header.payload_size);
    Received received{header, {payload.begin(), payload.end()}, has_good_crc(whole)};
    raw.input.erase(raw.input.begin(), raw.input.begin() + std::ssize(whole));
    return received;
  }

  void expect_terminate(TerminateCause cause) {
    const FrameHeader header = take_frame().header;
    EXPECT_EQ(header.opcode, RdmapOpcode::terminate);
    EXPECT_EQ(describe(header.cause), describe(cause));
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
  EXPECT_EQ(open({.crc = crc, .enhanced = EnhancedData{2, 2}}).crc, crc);
  Memory& target = server.memory(Bytes(41));
  Memory& inbox = server.memory(Bytes(30));
  ASSERT_EQ(server.endpoint->post_receive(inbox.local()), 0);
  const Bytes data = pattern(41, 1);
  for (const Bytes& one : {frame(write_to(target.remote()), data),
                           frame({.last = false, .msn = 1}, std::span(data).first(13)),
                           frame(read_of(target.remote(), 1)),
                           frame({.offset = 13, .msn = 1}, std::span(data).subspan(13, 17))}) {
    for (const std::byte& byte : one) {
      EXPECT_TRUE(server.receive_completions.empty());
      raw.send({&byte, 1});
      turn_the_loop();
    }
  }
  ASSERT_TRUE(until([&] { return !server.receive_completions.empty(); }));
  EXPECT_TRUE(test::same_bytes(inbox.data, std::span(data).first(30)));
  const Received response = take_frame();
  EXPECT_TRUE(response.header == (FrameHeader{RdmapOpcode::read_response, true, 41, 0x42, 1000}));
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

TEST_P(SoftWireEitherWay, SendsSmallAndLargeMessagesInOrderThroughAFullSocket) {
  open({.crc = GetParam()});
  raw.send(frame(write_to({})));
  Memory& source = server.memory(pattern(60'000, 1));
  const std::array<std::uint32_t, 8> sizes{1, 1022, 1024, 60'000, 3, 1025, 0, 77};
  const auto size_of = [&](std::size_t index) { return sizes.at(index % sizes.size()); };
  std::size_t posted = 0;
  // Nobody reads, so the socket fills, and then a round no longer completes.
  while (server.completed == posted) {
    for (const std::size_t end = posted + 5; posted < end; ++posted) {
      server.post({make_wr(Opcode::send, {source.local(0, size_of(posted))})});
    }
    turn_the_loop();
    turn_the_loop();
  }
  server.post({make_wr(Opcode::send, {source.local(0, size_of(posted++))})});
  for (std::size_t index = 0; index < posted; ++index) {
    const Received sent = take_frame();
    ASSERT_EQ(sent.header.msn, index + 1);
    ASSERT_TRUE(test::same_bytes(sent.payload, std::span(source.data).first(size_of(index))));
    ASSERT_EQ(sent.good_crc, GetParam());
  }
  EXPECT_TRUE(until([&] { return server.completed == posted; }));
}

INSTANTIATE_TEST_SUITE_P(Crc, SoftWireEitherWay, testing::Bool());

TEST_F(SoftWire, PlacesNothingFromAFrameWithABadCrc) {
  open({.crc = true});
  Memory& target = server.memory(Bytes(100));
  Bytes damaged = frame(write_to(target.remote()), pattern(100, 1));
  damaged[50] ^= std::byte{1};
  raw.send(damaged);
  expect_terminate(TerminateCause::bad_crc);
  EXPECT_TRUE(target.is_zero());
}

TEST_F(SoftWire, AnswersRevisionOneInKind) {
  const MpaFrame reply = open({.revision = 1, .private_data = pattern(8, 1)});
  EXPECT_EQ(reply.revision, 1);
  EXPECT_FALSE(reply.enhanced);
  EXPECT_EQ(server.endpoint->negotiated().private_data, pattern(8, 1));
  EXPECT_EQ(server.endpoint->negotiated().ord, 1U);
}

TEST_F(SoftWire, HoldsItsFramesUntilThePeerIsReadyToReceive) {
  const EnhancedData granted =
      open({.enhanced = EnhancedData{.peer_to_peer = true, .rtr_read = true}}).enhanced.value();
  EXPECT_TRUE(granted.peer_to_peer && granted.rtr_read && !granted.rtr_write);
  server.post({make_wr(Opcode::send, {})});
  turn_the_loop();
  EXPECT_EQ(raw.pull(), 0U);
  raw.send(frame(read_of({}, 1)));
  EXPECT_EQ(take_frame().header.opcode, RdmapOpcode::send);
  EXPECT_EQ(take_frame().header.opcode, RdmapOpcode::read_response);
}

TEST_F(SoftWire, RejectsMarkersAndDropsStrangers) {
  raw = RawSocket::connect(listener->address());
  raw.send(encode({.markers = true}));
  EXPECT_TRUE(take_mpa_frame(MpaFrameKind::reply).rejected);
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

TEST_F(SoftWire, SendsAZeroLengthWriteToASilentResponder) {
  be_called();
  raw.send(encode({.kind = MpaFrameKind::reply, .crc = true, .enhanced = EnhancedData{4, 4}}));
  const Received zero_write = take_frame();
  EXPECT_TRUE(zero_write.header == (FrameHeader{.opcode = RdmapOpcode::write, .stag = 1}));
  EXPECT_TRUE(zero_write.good_crc);
  EXPECT_EQ(client.completed, 0U);
}

TEST_F(SoftWire, TakesAZeroLengthWriteWithAnyStagAndSendsItsOwnWithStagOne) {
  open();
  for (const std::uint32_t stag : {0U, 1U, 0xdeadbeefU}) {
    raw.send(frame(write_to({.rkey = stag, .offset = stag})));
    server.post({make_wr(Opcode::rdma_write, {}, {.rkey = stag})});
    EXPECT_TRUE(take_frame().header == (FrameHeader{.opcode = RdmapOpcode::write, .stag = 1}));
  }
  raw.send(frame(read_of({}, 1)));
  EXPECT_EQ(take_frame().header.opcode, RdmapOpcode::read_response);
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
  const Bytes send = frame({.msn = 1}, data);
  const std::vector<std::pair<Bytes, TerminateCause>> cases{
      {altered(send, 1, 17), TerminateCause::malformed},
      {altered(send, 2, 0x42), TerminateCause::untagged_version},
      {altered(send, 2, 0xc1), TerminateCause::unexpected_opcode},
      {altered(send, 3, 0x83), TerminateCause::rdmap_version},
      {altered(send, 3, 0x4f), TerminateCause::unexpected_opcode},
      {altered(send, 11, 1), TerminateCause::wrong_queue},
      {frame({.msn = 2}, data), TerminateCause::invalid_msn},
      {frame({.offset = 4, .msn = 1}, data), TerminateCause::wrong_offset},
      {frame({.msn = 1}, Bytes(9)), TerminateCause::too_long},
      {frame({.opcode = RdmapOpcode::send_invalidate, .stag = 0x700, .msn = 1}),
       TerminateCause::cannot_invalidate},
      {frame({.opcode = RdmapOpcode::read_response}, data), TerminateCause::unexpected_opcode},
      {frame(read_of({}, 2)), TerminateCause::invalid_msn},
      {frame(write_to({}), data), TerminateCause::invalid_stag}};
  for (const auto& [hostile, cause] : cases) {
    server.fault.reset();
    open();
    ASSERT_EQ(server.endpoint->post_receive(server.memory(data).local()), 0);
    raw.send(hostile);
    expect_terminate(cause);
    EXPECT_TRUE(server.receive_completions.empty());
  }
}

TEST_F(SoftWire, TerminatesOverASendWithNoReceive) {
  open();
  raw.send(frame({.msn = 1}));
  expect_terminate(TerminateCause::no_buffer);
}

TEST_F(SoftWire, TerminatesOverMoreReadsThanAgreed) {
  open();
  Bytes burst;
  for (std::uint32_t msn = 1; msn <= 3; ++msn) {
    std::ranges::copy(frame(read_of({}, msn)), std::back_inserter(burst));
  }
  raw.send(burst);
  expect_terminate(TerminateCause::no_buffer);
}

TEST_F(SoftWire, AnOffsetCannotWrapIntoARegion) {
  open();
  Memory& target = server.memory(Bytes(64));
  raw.send(frame(write_to({.rkey = target.remote().rkey, .offset = UINT64_MAX - 3}), Bytes(8)));
  expect_terminate(TerminateCause::out_of_bounds);
}

TEST_F(SoftWire, AResponseLandsOnlyInItsOwnRead) {
  for (const int trick : {0, 1, 2, 3}) {
    server.fault.reset();
    open();
    raw.send(frame(write_to({})));
    Memory& pool = server.memory(Bytes(64));
    server.post({make_wr(Opcode::rdma_read, {pool.local(0, 32)}, {.rkey = 7, .length = 32})});
    const ReadRequest request = take_frame().header.read;
    raw.send(frame({.opcode = RdmapOpcode::read_response,
                    .stag = trick == 0 ? pool.remote().rkey : request.sink_stag,
                    .offset = request.sink_offset + (trick == 1 ? 32 : 0)},
                   pattern(trick < 2 ? 32 : 27 + 2 * trick, 1)));
    expect_terminate(trick == 0 ? TerminateCause::invalid_sink_stag
                                : TerminateCause::sink_out_of_bounds);
    EXPECT_TRUE(pool.is_zero());
    EXPECT_EQ(server.completed, 0U);
  }
}

TEST_F(SoftWire, OnlyItsOwnWorkCountsAsProgress) {
  open();
  raw.send(frame(write_to({})));
  Memory& sink = server.memory(Bytes(1000));
  server.post({make_wr(Opcode::rdma_read, {sink.local()}, {.rkey = 7, .length = 1000})});
  const ReadRequest request = take_frame().header.read;
  for (std::uint32_t msn = 1; msn <= 100; ++msn) {
    raw.send(frame(write_to({})));
    raw.send(frame(read_of({}, msn)));
    take_frame();
  }
  EXPECT_LT(server.endpoint->bytes_moved(), 100U);

  const Bytes response =
      frame({.opcode = RdmapOpcode::read_response, .stag = request.sink_stag}, pattern(1000, 1));
  raw.send(std::span(response).first(600));
  EXPECT_TRUE(until([&] { return server.endpoint->bytes_moved() > 500U; }));
}

TEST_F(SoftWire, AnStagInvalidatedInMidFrameProtectsTheRest) {
  open();
  Memory& target = server.memory(Bytes(1000));
  const Bytes whole = frame(write_to(target.remote()), pattern(1000, 1));
  raw.send(std::span(whole).first(500));
  ASSERT_TRUE(until([&] { return !target.is_zero(); }));
  target.region.reset();
  const Bytes at_revocation = target.data;
  raw.send(std::span(whole).subspan(500));
  expect_terminate(TerminateCause::invalid_stag);
  EXPECT_TRUE(target.data == at_revocation);
}

TEST_F(SoftWire, AnStagInvalidatedInMidResponseLeaksNothingLater) {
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
