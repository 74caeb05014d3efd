// Our client, against a server that is played by hand.

#include "raw_peer.hpp"
#include "rpcrdma/xdr.hpp"

namespace rpcrdma::transport {
namespace {

using fabric::Opcode;

class Requesting : public RawServerTest {
 protected:
  static constexpr std::size_t kBulkSize = 6000;

  void open(MemoryRegistration method = MemoryRegistration::automatic) {
    make_call({.max_bulk_size = kBulkSize}, method);
  }

  void call() { make_call({.max_bulk_size = kBulkSize}, MemoryRegistration::automatic); }

  void write(std::uint64_t seed, fabric::RdmaSegment target) {
    peer->post({fabric::make_wr(Opcode::rdma_write,
                                {peer->memory(fabric::pattern(kBulkSize, seed)).local()}, target)});
  }

  void answer(const TransportHeader& call, std::uint32_t credits = 1) {
    reply_with_bulk(call, kBulkSize, credits);
  }

  bool has_replies(std::size_t count) {
    return run_until([&] { return replies.size() >= count; });
  }

  void expect_late_write_to_fail(MemoryRegistration method) {
    open(method);
    const TransportHeader request = receive().header;
    write(1, request.write_list.at(0).at(0));
    answer(request);
    ASSERT_TRUE(has_replies(1) && replies[0]);

    write(2, request.write_list[0][0]);
    ASSERT_TRUE(run_until([&] { return peer->fault.has_value(); }));
    EXPECT_EQ(peer->fault->reason, Reason::protocol_error) << peer->fault->detail;
    EXPECT_EQ(peer->fault->number, EREMOTEIO) << peer->fault->detail;
    XdrReader reader(replies[0]->results);
    EXPECT_TRUE(
        test::same_bytes(reader.get_bulk(kBulkSize).bytes(), fabric::pattern(kBulkSize, 1)));
  }
};

TEST_P(Requesting, WithWindowsAnRkeyIsInvalidAfterItsReply) {
  expect_late_write_to_fail(MemoryRegistration::windows);
}

TEST_P(Requesting, WithRegisterAnRkeyIsInvalidAfterItsReply) {
  expect_late_write_to_fail(MemoryRegistration::per_call);
}

TEST_P(Requesting, HasOneCreditUntilItIsGrantedMore) {
  open();
  const TransportHeader first = receive().header;
  for (int count = 0; count < 6; ++count) {
    call();
  }
  EXPECT_EQ(client->status().connections[0].in_flight, 1U);
  answer(first, 3);
  ASSERT_TRUE(has_replies(1));
  EXPECT_EQ(client->status().connections[0].in_flight, 3U);

  // A grant of zero would be a deadlock, so it counts as one.
  for (int count = 0; count < 3; ++count) {
    answer(receive().header, 0);
  }
  ASSERT_TRUE(has_replies(4));
  EXPECT_EQ(client->status().connections[0].in_flight, 1U);
}

TEST_P(Requesting, UsesAllItsCreditsThoughNoCallIsAnswered) {
  constexpr std::uint32_t kGranted = 30;
  open();
  answer(receive().header, kGranted);
  ASSERT_TRUE(has_replies(1));
  for (std::uint32_t count = 0; count < kGranted; ++count) {
    call();
  }
  EXPECT_EQ(client->status().connections[0].in_flight, kGranted);
}

TEST_P(Requesting, AnErrorOrALieFailsOneCallAndNotTheConnection) {
  open();
  transmit({.xid = receive().header.xid, .credits = 1, .proc = RdmaProc::RDMA_ERROR});
  call();
  TransportHeader lie = receive().header;
  ++lie.write_list.at(0).at(0).length;
  answer(lie);
  answer(lie);
  call();
  answer(receive().header);
  ASSERT_TRUE(has_replies(3));
  EXPECT_EQ(replies[0].error().code, ErrorCode::undeliverable);
  EXPECT_EQ(replies[1].error().code, ErrorCode::bad_reply);
  EXPECT_TRUE(replies[2]);
  EXPECT_EQ(closes(*client_log), "");
}

INSTANTIATE_TEST_SUITE_P(, Requesting, testing::ValuesIn(sim::rdma_backends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rpcrdma::transport
