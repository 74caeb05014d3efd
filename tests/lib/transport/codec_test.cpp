// The parts that only compute: headers, record marks, and the plans for chunks and transfers.

#include <gtest/gtest.h>

#include <cstring>

#include "lib/transport/rdma/protocol/call_layout.hpp"
#include "lib/transport/rdma/protocol/chunk_plan.hpp"
#include "lib/transport/rdma/protocol/private_data.hpp"
#include "lib/transport/rdma/queues/transfer_plan.hpp"
#include "lib/transport/tcp/record_reader.hpp"
#include "rpcrdma/xdr.hpp"
#include "testing/flatten.hpp"
#include "testing/helpers.hpp"
#include "world/random.hpp"
#include "world/wire.hpp"

namespace rpcrdma::transport {
namespace {

using sim::Random;
using Status = DecodedMessage::Status;

Buffer words(std::initializer_list<std::uint32_t> values) {
  XdrWriter writer;
  for (const std::uint32_t value : values) {
    writer.put_u32(value);
  }
  return writer.finish().stream;
}

Chunk random_chunk(Random& random) {
  Chunk chunk(random.between(0, 5));
  for (fabric::RdmaSegment& segment : chunk) {
    segment = {random.between(0, ~0U), random.between(0, ~0U), random.next()};
  }
  return chunk;
}

TransportHeader random_header(Random& random) {
  TransportHeader header{.xid = random.between(0, ~0U), .credits = random.between(0, 999)};
  header.proc = random.chance(50) ? RdmaProc::RDMA_MSG : RdmaProc::RDMA_NOMSG;
  for (const fabric::RdmaSegment& segment : random_chunk(random)) {
    header.read_list.push_back({random.between(0, 9) * 4, segment});
  }
  for (std::uint32_t count = random.between(0, 3); count > 0; --count) {
    header.write_list.push_back(random_chunk(random));
  }
  header.reply_chunk = random.chance(50) ? std::optional(random_chunk(random)) : std::nullopt;
  return header;
}

TEST(RdmaHeader, HasTheWordsThatTheStandardGives) {
  const TransportHeader header{.xid = 7,
                               .credits = 32,
                               .read_list = {{144, {0xa1, 5000, 0x100000002}}},
                               .write_list = {{{0xb2, 4096, 8}}},
                               .reply_chunk = Chunk{{0xc3, 100, 16}}};
  const Buffer expected = words({7, 1,   32,   0,              // RDMA_MSG
                                 1, 144, 0xa1, 5000, 1, 2, 0,  // the Read list
                                 1, 1,   0xb2, 4096, 0, 8, 0,  // the Write list
                                 1, 1,   0xc3, 100,  0, 16});  // the Reply chunk
  EXPECT_TRUE(test::same_bytes(sim::rdma_message(header).bytes(), expected.bytes()));
}

TEST(RdmaHeader, SurvivesARoundTripAndNoTruncationOfIt) {
  for (std::uint64_t seed = 0; seed < 300; ++seed) {
    Random random(seed);
    const TransportHeader header = random_header(random);
    const Buffer body = test::patterned(random.between(0, 10) * 4, seed);
    const Buffer bytes = sim::rdma_message(header, {.stream = body.share()});
    ASSERT_EQ(bytes.size(), header.size() + body.size()) << seed;
    const DecodedMessage decoded = decode_message(bytes.bytes());
    ASSERT_TRUE(decoded.status == Status::valid && decoded.header == header) << seed;
    ASSERT_TRUE(test::same_bytes(decoded.body, body.bytes())) << seed;
    for (std::size_t size = 0; size < header.size(); ++size) {
      ASSERT_NE(decode_message(bytes.bytes().first(size)).status, Status::valid) << seed;
    }
  }
}

TEST(RdmaHeader, ACountIsNotBelieved) {
  const Buffer bytes = words({1, 1, 1, 0, 0, 1, 0xffffffff, 0, 0, 0, 0});
  const DecodedMessage decoded = decode_message(bytes.bytes());
  EXPECT_EQ(decoded.status, Status::malformed);
  EXPECT_LE(decoded.header.size(), 2 * bytes.size());
}

TEST(PrivateData, IsFoundAtAnyOffsetAndDefaultsToOneKibibyte) {
  const CmPrivateData ours{4096, 262144, true};
  std::vector<std::byte> bytes = encode_private_data(ours);
  EXPECT_TRUE(test::same_bytes(bytes, words({0xf6ab0e18, 0x010103ff}).bytes()));
  bytes.insert(bytes.begin(), 5, std::byte{0xf6});
  bytes.resize(56);
  EXPECT_EQ(decode_private_data(bytes), ours);
  EXPECT_EQ(decode_private_data(std::span(bytes).first(12)), (CmPrivateData{1024, 1024, false}));
}

TEST(RecordMarking, JoinsFragmentsHoweverTheStreamIsCut) {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    Random random(seed);
    std::vector<Buffer> sent;
    std::vector<std::byte> wire;
    for (int count = 0; count < 4; ++count) {
      std::span<const std::byte> rest =
          sent.emplace_back(test::patterned(random.between(1, 3000), random.next())).bytes();
      while (!rest.empty()) {
        const std::uint32_t size = random.chance(40) ? rest.size() : random.between(0, rest.size());
        const Buffer mark = words({size | (size == rest.size() ? 1U << 31 : 0)});
        wire.insert(wire.end(), mark.data(), mark.data() + 4);
        wire.insert(wire.end(), rest.begin(), rest.begin() + size);
        rest = rest.subspan(size);
      }
    }
    const std::size_t limit = random.chance(50) ? 3000 : random.between(Record::kHeadSize, 3000);
    RecordReader reader(limit);
    Records got;
    for (std::span<const std::byte> rest = wire; !rest.empty();) {
      const std::size_t size = random.between(1, std::min<std::size_t>(rest.size(), 700));
      const std::size_t in_place = std::min(size, reader.room().size());
      std::ranges::copy(rest.first(in_place), reader.room().begin());
      reader.consume(in_place, rest.subspan(in_place, size - in_place), got);
      rest = rest.subspan(size);
    }
    ASSERT_TRUE(std::ranges::equal(sent, got, [&](const Buffer& whole, const Record& record) {
      const std::size_t kept = record.is_oversized ? Record::kHeadSize : whole.size();
      return record.is_oversized == (whole.size() > limit) &&
             test::same_bytes(whole.bytes().first(kept), record.bytes.bytes());
    })) << seed;
  }
}

TEST(RecordMarking, FragmentsCannotAddUpToMoreThanTheLimit) {
  RecordReader reader(11);
  Records got;
  reader.consume(0, words({8, 1, 2, 0x80000004, 3}).bytes(), got);
  ASSERT_EQ(got.size(), 1U);
  EXPECT_TRUE(got[0].is_oversized);
  EXPECT_TRUE(test::same_bytes(got[0].bytes.bytes(), words({1, 2}).bytes()));
}

TEST(RecordMarking, AMarkAloneSaysWhatItsRecordMayNeed) {
  RecordReader reader(5000);
  Records got;
  reader.consume(0, words({4, 1}).bytes(), got);
  EXPECT_EQ(reader.unfinished_size(), 5000U);
  reader.consume(0, words({0x80000008, 2}).bytes(), got);
  EXPECT_EQ(reader.unfinished_size(), 12U);
  reader.consume(0, words({3}).bytes(), got);
  EXPECT_EQ(reader.unfinished_size(), 0U);
}

/// Lengths that add up to `total`, some of them zero.
std::vector<std::uint32_t> cut_up(Random& random, std::uint32_t total) {
  std::vector<std::uint32_t> lengths;
  for (const std::uint32_t largest = random.between(1, 2000); total > 0; total -= lengths.back()) {
    lengths.push_back(std::min(random.between(0, largest), total));
  }
  return lengths;
}

TEST(TransferPlan, MovesAnyFragmentsOntoAnySegmentsWithinTheLimits) {
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    Random random(seed);
    const std::uint32_t total = random.between(0, 6000);
    const Buffer source = test::patterned(total, seed);
    std::vector<fabric::Sge> local;
    std::byte* next = source.data();
    for (const std::uint32_t length : cut_up(random, total)) {
      local.push_back({std::exchange(next, next + length), length, 1});
    }
    // Each remote segment has a key and memory of its own, so that straying from one shows.
    std::vector<fabric::RdmaSegment> remote;
    std::vector<std::vector<std::byte>> targets;
    for (const std::uint32_t length : cut_up(random, total)) {
      remote.push_back({static_cast<std::uint32_t>(targets.size()), length, random.next() >> 1});
      targets.emplace_back(length);
    }
    const WrLimits shape{random.between(1, 32), random.between(16, 4000)};
    WrList wrs;
    plan_transfer(fabric::Opcode::rdma_write, local, remote, shape, wrs);

    ASSERT_LE(wrs.size(), local.size() + remote.size() + total / shape.max_length) << seed;
    for (const fabric::WorkRequest& wr : wrs) {
      ASSERT_TRUE(wr.num_sge <= shape.max_sges && wr.remote.length <= shape.max_length);
      const std::size_t start = wr.remote.offset - remote.at(wr.remote.rkey).offset;
      std::size_t at = start;
      for (const fabric::Sge& piece : wr.sges()) {
        ASSERT_TRUE(piece.length > 0 && at + piece.length <= targets[wr.remote.rkey].size());
        std::memcpy(&targets[wr.remote.rkey][at], piece.data, piece.length);
        at += piece.length;
      }
      ASSERT_EQ(at - start, wr.remote.length) << seed;
    }
    std::vector<std::byte> joined;
    for (const std::vector<std::byte>& target : targets) {
      joined.insert(joined.end(), target.begin(), target.end());
    }
    ASSERT_TRUE(test::same_bytes(joined, source.bytes())) << seed;
  }
}

Message random_call(Random& random) {
  XdrWriter writer;
  writer.put_u64(0);
  for (std::uint32_t items = random.between(0, 3); items > 0; --items) {
    writer.put_opaque(test::patterned(random.between(0, 500), random.next()).bytes());
    writer.put_bulk(test::patterned(random.between(0, 700), random.next()));
  }
  writer.put_u32(42);
  return writer.finish();
}

TEST(ChunkPlan, WhatARequesterMarshalsAResponderPutsBackTogether) {
  constexpr std::size_t kThreshold = 1024;
  std::map<ChunkPlan::Form, int> forms;
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    Random random(seed);
    const Buffer rpc_header = test::patterned(random.between(0, 10) * 4, seed);
    OutgoingCall call{.message = {rpc_header.bytes(), random_call(random)},
                      .max_reply_size = random.between(8, 2000),
                      .max_bulk_size = random.between(0, 2000),
                      .no_data_chunks = random.chance(20)};
    const Message whole = flatten(prepend(call.message.header, call.message.body));
    const ChunkPlan plan = plan_chunks(call, kThreshold, kThreshold);
    ++forms[plan.form];
    const Buffer exposed = Buffer::allocate(plan.size());
    TransportHeader header;
    marshal_call(plan, exposed.bytes(), 9, header, call.message);
    const Buffer sent = sim::rdma_message(header, prepend(call.message.header, call.message.body));
    ASSERT_LE(sent.size(), kThreshold) << seed;

    DecodedMessage decoded = decode_message(sent.bytes());
    CallLayout layout;
    const Result<void> laid_out = lay_out_call(decoded.header, decoded.body.size(), layout);
    ASSERT_TRUE(laid_out) << seed << ": " << laid_out.error().message;
    const Buffer sink = Buffer::allocate(layout.read_size);
    for (const CallLayout::ReadChunk& chunk : layout.chunks) {
      std::memcpy(sink.data() + chunk.offset, reinterpret_cast<void*>(chunk.source[0].offset),
                  chunk.size);
    }
    Message got{.stream = Buffer::copy_of(decoded.body)};
    assemble_call(layout, sink, got);
    ASSERT_TRUE(test::same_bytes(flatten(got).stream.bytes(), whole.stream.bytes())) << seed;
  }
  EXPECT_EQ(forms.size(), 3U);
}

TEST(ChunkPlan, AReplyCannotClaimMoreThanWasOffered) {
  const ChunkPlan plan{.write_chunk_size = 100, .reply_chunk_size = 100};
  const Buffer memory = Buffer::allocate(plan.size());
  const auto is_accepted = [&](const TransportHeader& header) {
    Message reply{.stream = words({5, 1, 0})};
    return static_cast<bool>(unmarshal_reply(header, plan, memory, {}, reply));
  };
  EXPECT_TRUE(is_accepted({.xid = 5, .write_list = {{{1, 100, 0}}}}));
  EXPECT_FALSE(is_accepted({.xid = 5, .write_list = {{{1, 101, 0}}}}));
  EXPECT_FALSE(is_accepted({.xid = 5, .write_list = {{{1, 0xffffffff, 0}, {1, 2, 0}}}}));
  EXPECT_FALSE(is_accepted({.xid = 5, .proc = RdmaProc::RDMA_NOMSG}));
  EXPECT_FALSE(is_accepted({.xid = 5, .read_list = {{4, {1, 4, 0}}}}));
  EXPECT_FALSE(is_accepted({.xid = 6}));
}

TEST(CallLayout, OnlyAnRkeyThatServesTheWholeCallIsInvalidated) {
  EXPECT_EQ(sole_rkey({.read_list = {{4, {7, 1, 0}}}, .write_list = {{{7, 1, 0}}}}), 7U);
  EXPECT_EQ(sole_rkey({.write_list = {{{7, 1, 0}, {8, 4, 0}}}}), std::nullopt);
  EXPECT_EQ(sole_rkey({}), std::nullopt);
}

}  // namespace
}  // namespace rpcrdma::transport
