// Our server, against a client that uses all that RFC 8166 allows, and some of what it does not.

#include "lib/rpc/rpc_message.hpp"
#include "raw_peer.hpp"
#include "rpcrdma/xdr.hpp"
#include "testing/flatten.hpp"

namespace rpcrdma::transport {
namespace {

using namespace std::chrono_literals;
using sim::Errand;

class Responding : public RawPeerTest {
 protected:
  void open() {
    start_server();
    dial_server();
  }

  static Message call_for(const Errand& errand) {
    return rpc::encode_call(errand.id, errand.to_call(), "raw")->message.share();
  }

  Chunk room(std::size_t size, std::size_t segments) {
    return expose(fabric::Bytes(size), segments);
  }

  static void add_reads(Header& header, std::size_t position, const Chunk& chunk) {
    for (const fabric::RemoteSegment& segment : chunk) {
      header.reads.push_back({static_cast<std::uint32_t>(position), segment});
    }
  }

  /// The next reply, put together from wherever its header says that it is.
  bool is_answered(const Errand& errand) {
    Received reply = receive();
    const Header& header = reply.header;
    Message whole{.stream = header.kind == MessageKind::without_body
                                ? contents(header.reply.value())
                                : std::move(reply.body)};
    if (!header.writes.empty() && chunk_size(header.writes[0]) > 0) {
      whole.bulk.push_back({std::nullopt, contents(header.writes[0])});
    }
    const Result<Message> results = rpc::decode_reply(std::move(whole));
    return header.xid == errand.id && header.credits > 0 && results &&
           errand.is_answered_by(*results);
  }

  void expect_refusal(Xid xid, HeaderError error = HeaderError::chunk) {
    const Header answer = receive().header;
    EXPECT_EQ(answer.xid, xid);
    EXPECT_EQ(answer.kind, MessageKind::error) << xid;
    EXPECT_EQ(answer.error, error) << xid;
  }

  void expect_still_serving() {
    const Errand errand{.id = 1000};
    transmit({.xid = errand.id}, call_for(errand));
    EXPECT_TRUE(is_answered(errand));
    EXPECT_EQ(closes(*server_log), "");
    EXPECT_EQ(finish(), "");
  }
};

TEST_P(Responding, TooManyFragments_27SegmentsEachWayThroughAQueueOf32) {
  server_host.card.profile = {
      .queue_depth = 32, .write_segments = 1, .read_segments = 1, .transfer_size = 3000};
  open();
  const Errand errand{.id = 1, .bulk_out = 110'591, .bulk_back = 110'593};
  const Message call = call_for(errand);
  Header header{.xid = errand.id, .writes = {room(errand.bulk_back, 27)}};
  add_reads(header, *call.bulk[0].position, expose(call.bulk[0].data.bytes(), 27));
  transmit(header, {.stream = call.stream.share()});
  EXPECT_TRUE(is_answered(errand));
  EXPECT_GT(server_host.card.posted[fabric::Opcode::write], 32U);
  EXPECT_GT(server_host.card.posted[fabric::Opcode::read], 32U);
  expect_still_serving();
}

TEST_P(Responding, TakesAWholeCallFromPositionZeroAndFillsAReplyChunk) {
  open();
  const Errand errand{.id = 1, .stream_out = 9001, .bulk_out = 33, .stream_back = 7002};
  Header header{.xid = errand.id, .kind = MessageKind::without_body, .reply = room(9000, 5)};
  add_reads(header, 0, expose(flatten(call_for(errand)).stream.bytes(), 7));
  transmit(header);
  EXPECT_TRUE(is_answered(errand));
  expect_still_serving();
}

TEST_P(Responding, TakesPositionZeroTogetherWithADataChunk) {
  open();
  const Errand errand{.id = 1, .stream_out = 5000, .bulk_out = 4099};
  const Message call = call_for(errand);
  Header header{.xid = errand.id, .kind = MessageKind::without_body};
  add_reads(header, 0, expose(call.stream.bytes(), 2));
  add_reads(header, *call.bulk[0].position, expose(call.bulk[0].data.bytes(), 3));
  transmit(header);
  EXPECT_TRUE(is_answered(errand));
  expect_still_serving();
}

TEST_P(Responding, TakesAReadChunkWithOrWithoutItsPadding) {
  open();
  for (std::uint32_t id = 0; id < 8; ++id) {
    const Errand errand{.id = id, .stream_out = 5, .bulk_out = 5000 + id % 4};
    const Message call = call_for(errand);
    fabric::Bytes data(id < 4 ? errand.bulk_out : xdr_padded(errand.bulk_out));
    std::ranges::copy(call.bulk[0].data.bytes(), data.begin());
    Header header{.xid = id};
    add_reads(header, *call.bulk[0].position, expose(data, 2));
    transmit(header, {.stream = call.stream.share()});
    EXPECT_TRUE(is_answered(errand)) << id;
  }
  expect_still_serving();
}

TEST_P(Responding, ReturnsUnusedSegmentsEmptyAndWritesNoPadding) {
  open();
  const Errand errand{.id = 1, .bulk_back = 5};
  const Chunk offered = expose(fabric::Bytes(900, std::byte{0xee}), 3);
  transmit({.xid = 1, .writes = {offered}, .reply = room(100, 1)}, call_for(errand));
  const Header reply = receive().header;
  ASSERT_EQ(reply.writes.size(), 1U);
  ASSERT_EQ(reply.writes[0].size(), 3U);
  EXPECT_EQ(reply.writes[0][0].length, 5U);
  EXPECT_EQ(chunk_size(reply.writes[0]), 5U);
  EXPECT_EQ(chunk_size(reply.reply.value_or(Chunk())), 0U);
  EXPECT_EQ(contents(offered).data()[5], std::byte{0xee});
}

TEST_P(Responding, AnswersEveryBadCallWithAnErrorAndLivesOn) {
  open();
  transmit({.xid = 1, .version = 2}, call_for({.id = 1}));
  expect_refusal(1, HeaderError::version);
  transmit({.xid = 2, .kind = MessageKind{2}}, call_for({.id = 2}));
  expect_refusal(2);
  transmit({.xid = 3, .kind = MessageKind::without_body});
  expect_refusal(3);
  transmit({.xid = 4}, call_for({.id = 44}));
  expect_refusal(4);
  transmit({.xid = 5, .reads = {{6, room(8, 1)[0]}}}, call_for({.id = 5}));
  expect_refusal(5);
  transmit({.xid = 6, .reads = {{4000, room(8, 1)[0]}}}, call_for({.id = 6}));
  expect_refusal(6);
  transmit({.xid = 7, .reads = {{40, {1, ~0U, 0}}, {40, {1, 2, 0}}}}, call_for({.id = 7}));
  expect_refusal(7);
  transmit({.xid = 8, .writes = {room(4999, 2)}}, call_for({.id = 8, .bulk_back = 5000}));
  expect_refusal(8);
  transmit({.xid = 9}, call_for({.id = 9, .stream_back = 5000}));
  expect_refusal(9);
  transmit(test::patterned(11, 0));
  expect_still_serving();
  EXPECT_EQ(server_log->records("call_failed").size(), 9U);
}

TEST_P(Responding, DropsAClientThatIgnoresItsCredits) {
  tuning.rdma_slots = 4;
  open();
  for (std::uint32_t id = 0; id < 5; ++id) {
    transmit({.xid = id}, call_for({.id = id, .takes = 1h}));
  }
  ASSERT_TRUE(run_until([&] { return peer->fault.has_value(); }));
  EXPECT_EQ(closes(*server_log), "protocol_error");
  EXPECT_EQ(service->runs.size(), 4U);
  EXPECT_NE(server_log->transcript().find("more calls than it has credits"), std::string::npos);
  send(add_client(), {.bulk_back = 5000});
  EXPECT_EQ(finish(), "");
}

INSTANTIATE_TEST_SUITE_P(, Responding, testing::ValuesIn(sim::rdma_places()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rpcrdma::transport
