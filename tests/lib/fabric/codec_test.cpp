#include <random>

#include "lib/fabric/soft/frames.hpp"
#include "lib/fabric/soft/mpa.hpp"
#include "rig.hpp"

namespace rpcrdma::fabric::soft {
namespace {

FrameHeader random_header(std::mt19937_64& random) {
  const auto word = [&] { return static_cast<std::uint32_t>(random()); };
  FrameHeader header{.operation = static_cast<Operation>(random() % 8), .key = word()};
  header.sequence = is_tagged(header.operation) ? 0 : word();
  if (header.operation == Operation::read_request) {
    header.read = {word(), random(), word(), word(), random()};
    return header;
  }
  header.last = random() % 2 == 0;
  header.payload_size = word() % (kMaxPayload + 1);
  header.offset = is_tagged(header.operation) ? random() : word();
  if (header.operation == Operation::terminate) {
    header.violation = static_cast<Violation>(word() & 0xffffU);
  }
  return header;
}

SetupFrame random_setup(std::mt19937_64& random) {
  const auto flag = [&] { return random() % 2 == 0; };
  const auto depth = [&] { return static_cast<std::uint16_t>(random() % 0x4000); };
  SetupFrame frame{flag() ? SetupKind::request : SetupKind::reply, 1, flag(), flag(), flag()};
  if (flag()) {
    frame.revision = 2;
    frame.enhanced = {depth(), depth(), flag(), flag(), flag(), flag()};
  }
  frame.private_data = pattern(random() % 509, random());
  return frame;
}

TEST(Frames, MatchTheExampleInRfc5044) {
  Bytes frame(48);
  encode({.operation = Operation::send, .payload_size = 24, .sequence = 1},
         std::span(frame).first<kMaxHeaderSize>());
  Bytes expected = bytes({0x00, 0x2a, 0x41, 0x43, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1});
  expected.resize(48);
  EXPECT_EQ(frame, expected);
  EXPECT_EQ(frame_size(frame), 48U);
  EXPECT_FALSE(has_good_crc(frame));
  std::ranges::copy(bytes({0xb7, 0x24, 0x3e, 0xc3}), frame.begin() + 44);
  EXPECT_TRUE(has_good_crc(frame));
}

TEST(Frames, SurviveARoundTripAndWaitForTheirLastByte) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 2000; ++round) {
    const FrameHeader header = random_header(random);
    std::array<std::byte, kMaxHeaderSize> room{};
    const std::span<std::byte> encoded = encode(header, room);
    ASSERT_TRUE(*decode_header(encoded) == header) << round;
    ASSERT_FALSE(*decode_header(encoded.first(random() % encoded.size()))) << round;
    ASSERT_EQ(frame_size(encoded),
              encoded.size() + header.payload_size + trailer_size(header.payload_size));
  }
}

TEST(Frames, ThatAreDamagedNeverClaimMoreThanTheirLength) {
  std::mt19937_64 random(2);
  int refused = 0;
  for (int round = 0; round < 20000; ++round) {
    std::array<std::byte, kMaxHeaderSize> room{};
    const std::span<std::byte> encoded = encode(random_header(random), room);
    Bytes damaged(encoded.begin(), encoded.end());
    damaged[random() % damaged.size()] = static_cast<std::byte>(random());
    const auto decoded = decode_header(damaged);
    refused += decoded ? 0 : 1;
    if (decoded && *decoded) {
      const FrameHeader& header = **decoded;
      ASSERT_EQ(frame_size(damaged), header_size(header.operation) + header.payload_size +
                                         trailer_size(header.payload_size));
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(SetupFrames, SurviveARoundTripAndNeverAskPastTheirEnd) {
  std::mt19937_64 random(3);
  for (int round = 0; round < 1000; ++round) {
    const SetupFrame frame = random_setup(random);
    const Bytes encoded = encode(frame);
    ASSERT_TRUE(decode_setup(encoded, frame.kind)->frame == frame) << round;
    const std::size_t cut = random() % encoded.size();
    const auto partial = decode_setup(std::span(encoded).first(cut), frame.kind);
    ASSERT_GT(partial->missing, 0U);
    ASSERT_LE(cut + partial->missing, encoded.size());
  }
}

TEST(SetupFrames, AreRefusedForTheirKindRevisionOrLength) {
  const Bytes good = encode(make_request({bytes({0xf6}), 16, 2}));
  EXPECT_EQ(Bytes(good.begin() + 16, good.end()), bytes({0x10, 2, 0, 5, 0, 16, 0, 2, 0xf6}));
  EXPECT_FALSE(decode_setup(good, SetupKind::reply));
  for (const auto& [position, value] : {std::pair(0, 'X'), {17, 3}, {18, 2}, {19, 3}}) {
    Bytes bad = good;
    bad[static_cast<std::size_t>(position)] = static_cast<std::byte>(value);
    EXPECT_FALSE(decode_setup(bad, SetupKind::request)) << position;
  }
}

TEST(SetupFrames, AReplyMayNotNeedMarkersOrMoreReadsThanOffered) {
  const Handshake offer{.inbound_reads = 4, .outbound_reads = 9};
  SetupFrame reply{.kind = SetupKind::reply, .enhanced = Enhancement{2, 4}};
  EXPECT_EQ(conclude(offer, reply)->outbound_reads, 2U);
  reply.enhanced->outbound_reads = 5;
  EXPECT_FALSE(conclude(offer, reply));
  EXPECT_FALSE(conclude(offer, {.kind = SetupKind::reply, .markers = true}));
}

}  // namespace
}  // namespace rpcrdma::fabric::soft
