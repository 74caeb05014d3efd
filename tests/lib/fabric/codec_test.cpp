#include <random>

#include "lib/fabric/soft/frames.hpp"
#include "lib/fabric/soft/mpa.hpp"
#include "rig.hpp"

namespace rpcrdma::fabric::soft {
namespace {

FrameHeader random_header(std::mt19937_64& random) {
  const auto word = [&] { return static_cast<std::uint32_t>(random()); };
  FrameHeader header{.opcode = static_cast<RdmapOpcode>(random() % 8), .stag = word()};
  header.msn = is_tagged(header.opcode) ? 0 : word();
  if (header.opcode == RdmapOpcode::read_request) {
    header.read = {word(), random(), word(), word(), random()};
    return header;
  }
  header.last = random() % 2 == 0;
  header.payload_size = word() % (kMaxPayload + 1);
  header.offset = is_tagged(header.opcode) ? random() : word();
  if (header.opcode == RdmapOpcode::terminate) {
    header.cause = static_cast<TerminateCause>(word() & 0xffffU);
  }
  return header;
}

MpaFrame random_mpa_frame(std::mt19937_64& random) {
  const auto flag = [&] { return random() % 2 == 0; };
  const auto depth = [&] { return static_cast<std::uint16_t>(random() % 0x4000); };
  MpaFrame frame{flag() ? MpaFrameKind::request : MpaFrameKind::reply, 1, flag(), flag(), flag()};
  if (flag()) {
    frame.revision = 2;
    frame.enhanced = {depth(), depth(), flag(), flag(), flag(), flag()};
  }
  frame.private_data = pattern(random() % 509, random());
  return frame;
}

TEST(Frames, MatchTheExampleInRfc5044) {
  Bytes frame(48);
  encode({.opcode = RdmapOpcode::send, .payload_size = 24, .msn = 1},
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
      ASSERT_EQ(frame_size(damaged), header_size(header.opcode) + header.payload_size +
                                         trailer_size(header.payload_size));
    }
  }
  EXPECT_GT(refused, 1000);
}

TEST(MpaFrames, SurviveARoundTripAndNeverAskPastTheirEnd) {
  std::mt19937_64 random(3);
  for (int round = 0; round < 1000; ++round) {
    const MpaFrame frame = random_mpa_frame(random);
    const Bytes encoded = encode(frame);
    ASSERT_TRUE(decode_mpa(encoded, frame.kind)->frame == frame) << round;
    const std::size_t cut = random() % encoded.size();
    const auto partial = decode_mpa(std::span(encoded).first(cut), frame.kind);
    ASSERT_GT(partial->missing, 0U);
    ASSERT_LE(cut + partial->missing, encoded.size());
  }
}

TEST(MpaFrames, AreRefusedForTheirKindRevisionOrLength) {
  const Bytes good = encode(make_request({bytes({0xf6}), 16, 2}));
  EXPECT_EQ(Bytes(good.begin() + 16, good.end()), bytes({0x10, 2, 0, 5, 0, 16, 0, 2, 0xf6}));
  EXPECT_FALSE(decode_mpa(good, MpaFrameKind::reply));
  for (const auto& [position, value] : {std::pair(0, 'X'), {17, 3}, {18, 2}, {19, 3}}) {
    Bytes bad = good;
    bad[static_cast<std::size_t>(position)] = static_cast<std::byte>(value);
    EXPECT_FALSE(decode_mpa(bad, MpaFrameKind::request)) << position;
  }
}

TEST(MpaFrames, AReplyMayNotNeedMarkersOrMoreReadsThanOffered) {
  const ConnectionParams offer{.ird = 4, .ord = 9};
  MpaFrame reply{.kind = MpaFrameKind::reply, .enhanced = EnhancedData{2, 4}};
  EXPECT_EQ(conclude(offer, reply)->ord, 2U);
  reply.enhanced->ord = 5;
  EXPECT_FALSE(conclude(offer, reply));
  EXPECT_FALSE(conclude(offer, {.kind = MpaFrameKind::reply, .markers = true}));
}

}  // namespace
}  // namespace rpcrdma::fabric::soft
