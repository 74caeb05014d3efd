// Our server, against a client that uses all that RFC 8166 allows, and some of what it does not.

#include "lib/rpc/rpc_message.hpp"
#include "raw_peer.hpp"
#include "rpcrdma/xdr.hpp"
#include "testing/flatten.hpp"
#include "world/wire.hpp"

namespace rpcrdma::transport {
namespace {

using namespace std::chrono_literals;
using sim::TestCall;

class Responding : public RawPeerTest {
 protected:
  void open() {
    start_server();
    connect_to_server();
  }

  static Message call_for(const TestCall& test_call) {
    return sim::call_message(test_call.id, test_call.to_call(), "raw");
  }

  Chunk room(std::size_t size, std::size_t segments) {
    return advertise(fabric::Bytes(size), segments);
  }

  static void add_reads(TransportHeader& header, std::size_t position, const Chunk& chunk) {
    for (const fabric::RdmaSegment& segment : chunk) {
      header.read_list.push_back({static_cast<std::uint32_t>(position), segment});
    }
  }

  /// The next reply, put together from wherever its header says that it is.
  bool is_answered(const TestCall& test_call) {
    Received reply = receive();
    const TransportHeader& header = reply.header;
    Message whole{.stream = header.proc == RdmaProc::RDMA_NOMSG
                                ? contents(header.reply_chunk.value())
                                : std::move(reply.body)};
    if (!header.write_list.empty() && chunk_size(header.write_list[0]) > 0) {
      whole.bulk.push_back({std::nullopt, contents(header.write_list[0])});
    }
    const Result<Message> results = sim::results_of(std::move(whole));
    return header.xid == test_call.id && header.credits > 0 && results &&
           test_call.is_answered_by(*results);
  }

  void expect_refusal(Xid xid, RdmaErrorCode error = RdmaErrorCode::ERR_CHUNK) {
    const TransportHeader answer = receive().header;
    EXPECT_EQ(answer.xid, xid);
    EXPECT_EQ(answer.proc, RdmaProc::RDMA_ERROR) << xid;
    EXPECT_EQ(answer.error, error) << xid;
  }

  void expect_still_serving() {
    const TestCall test_call{.id = 1000};
    transmit({.xid = test_call.id}, call_for(test_call));
    EXPECT_TRUE(is_answered(test_call));
    EXPECT_EQ(closes(*server_log), "");
    EXPECT_EQ(finish(), "");
  }
};

TEST_P(Responding, TooManyFragments_27SegmentsEachWayThroughAQueueOf32) {
  server_host.card.profile = {
      .queue_depth = 32, .send_sge = 1, .read_sge = 1, .transfer_size = 3000};
  open();
  const TestCall test_call{.id = 1, .bulk_out = 110'591, .bulk_back = 110'593};
  const Message call = call_for(test_call);
  TransportHeader header{.xid = test_call.id, .write_list = {room(test_call.bulk_back, 27)}};
  add_reads(header, *call.bulk[0].position, advertise(call.bulk[0].data.bytes(), 27));
  transmit(header, {.stream = call.stream.share()});
  EXPECT_TRUE(is_answered(test_call));
  EXPECT_GT(server_host.card.posted[fabric::Opcode::rdma_write], 32U);
  EXPECT_GT(server_host.card.posted[fabric::Opcode::rdma_read], 32U);
  expect_still_serving();
}

TEST_P(Responding, TheCreditGrantStartsLowAndRisesInSmallSteps) {
  open();
  constexpr std::uint32_t kBurst = 8;
  std::uint32_t grant = 0;
  // Calls that come together double the server's credits.
  for (Xid first = 0; grant < 16 && first < 4 * kBurst; first += kBurst) {
    for (Xid xid = first + 1; xid <= first + kBurst; ++xid) {
      transmit({.xid = xid, .credits = 64}, call_for({.id = xid}));
    }
    for (std::uint32_t count = 0; count < kBurst; ++count) {
      const std::uint32_t most_allowed = grant == 0 ? 8 : grant + 4;
      grant = receive().header.credits;
      ASSERT_LE(grant, most_allowed);
    }
  }
  // On a real device, the further Receives are registered on another thread, which may be slower.
  EXPECT_GE(grant, loop ? 8U : 16U);
}

TEST_P(Responding, TakesAWholeCallFromPositionZeroAndFillsAReplyChunk) {
  open();
  const TestCall test_call{.id = 1, .stream_out = 9001, .bulk_out = 33, .stream_back = 7002};
  TransportHeader header{
      .xid = test_call.id, .proc = RdmaProc::RDMA_NOMSG, .reply_chunk = room(9000, 5)};
  add_reads(header, 0, advertise(flatten(call_for(test_call)).stream.bytes(), 7));
  transmit(header);
  EXPECT_TRUE(is_answered(test_call));
  expect_still_serving();
}

TEST_P(Responding, TakesPositionZeroTogetherWithADataChunk) {
  open();
  const TestCall test_call{.id = 1, .stream_out = 5000, .bulk_out = 4099};
  const Message call = call_for(test_call);
  TransportHeader header{.xid = test_call.id, .proc = RdmaProc::RDMA_NOMSG};
  add_reads(header, 0, advertise(call.stream.bytes(), 2));
  add_reads(header, *call.bulk[0].position, advertise(call.bulk[0].data.bytes(), 3));
  transmit(header);
  EXPECT_TRUE(is_answered(test_call));
  expect_still_serving();
}

TEST_P(Responding, TakesAReadChunkWithOrWithoutItsPadding) {
  open();
  for (std::uint32_t id = 0; id < 8; ++id) {
    const TestCall test_call{.id = id, .stream_out = 5, .bulk_out = 5000 + id % 4};
    const Message call = call_for(test_call);
    fabric::Bytes data(id < 4 ? test_call.bulk_out : xdr_padded(test_call.bulk_out));
    std::ranges::copy(call.bulk[0].data.bytes(), data.begin());
    TransportHeader header{.xid = id};
    add_reads(header, *call.bulk[0].position, advertise(data, 2));
    transmit(header, {.stream = call.stream.share()});
    EXPECT_TRUE(is_answered(test_call)) << id;
  }
  expect_still_serving();
}

TEST_P(Responding, ReturnsUnusedSegmentsEmptyAndWritesNoPadding) {
  open();
  const TestCall test_call{.id = 1, .bulk_back = 5};
  const Chunk offered = advertise(fabric::Bytes(900, std::byte{0xee}), 3);
  transmit({.xid = 1, .write_list = {offered}, .reply_chunk = room(100, 1)}, call_for(test_call));
  const TransportHeader reply = receive().header;
  ASSERT_EQ(reply.write_list.size(), 1U);
  ASSERT_EQ(reply.write_list[0].size(), 3U);
  EXPECT_EQ(reply.write_list[0][0].length, 5U);
  EXPECT_EQ(chunk_size(reply.write_list[0]), 5U);
  EXPECT_EQ(chunk_size(reply.reply_chunk.value_or(Chunk())), 0U);
  EXPECT_EQ(contents(offered).data()[5], std::byte{0xee});
}

TEST_P(Responding, AnswersEveryBadCallWithAnErrorAndLivesOn) {
  open();
  transmit({.xid = 1, .version = 2}, call_for({.id = 1}));
  expect_refusal(1, RdmaErrorCode::ERR_VERS);
  transmit({.xid = 2, .proc = RdmaProc{2}}, call_for({.id = 2}));
  expect_refusal(2);
  transmit({.xid = 3, .proc = RdmaProc::RDMA_NOMSG});
  expect_refusal(3);
  transmit({.xid = 4}, call_for({.id = 44}));
  expect_refusal(4);
  transmit({.xid = 5, .read_list = {{6, room(8, 1)[0]}}}, call_for({.id = 5}));
  expect_refusal(5);
  transmit({.xid = 6, .read_list = {{4000, room(8, 1)[0]}}}, call_for({.id = 6}));
  expect_refusal(6);
  transmit({.xid = 7, .read_list = {{40, {1, ~0U, 0}}, {40, {1, 2, 0}}}}, call_for({.id = 7}));
  expect_refusal(7);
  transmit({.xid = 8, .write_list = {room(4999, 2)}}, call_for({.id = 8, .bulk_back = 5000}));
  expect_refusal(8);
  transmit({.xid = 9}, call_for({.id = 9, .stream_back = 5000}));
  expect_refusal(9);
  transmit(test::patterned(11, 0));
  expect_still_serving();
  EXPECT_EQ(server_log->records("call_failed").size(), 9U);
}

TEST_P(Responding, DropsAClientThatIgnoresItsCredits) {
  tuning.rdma_credits = 4;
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

INSTANTIATE_TEST_SUITE_P(, Responding, testing::ValuesIn(sim::rdma_backends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rpcrdma::transport
