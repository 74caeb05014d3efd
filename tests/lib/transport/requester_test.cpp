// Our client, against a server that is played by hand.

#include "lib/rpc/rpc_message.hpp"
#include "raw_peer.hpp"
#include "rpcrdma/xdr.hpp"

namespace rpcrdma::transport {
namespace {

using fabric::Opcode;

class Requesting : public RawPeerTest {
 protected:
  static constexpr std::size_t kBulkSize = 6000;

  void open(MemoryRegistration method = MemoryRegistration::automatic) {
    pose_as_server();
    client = &add_client({.memory_registration = method});
    call();
    take_connection();
  }

  void call() {
    client->call({.max_bulk_size = kBulkSize},
                 [this](Result<Reply> reply) { replies.push_back(std::move(reply)); });
  }

  void write(std::uint64_t seed, fabric::RemoteSegment target) {
    peer->post({fabric::work(Opcode::write,
                             {peer->memory(fabric::pattern(kBulkSize, seed)).local()}, target)});
  }

  void answer(const Header& call, std::uint32_t credits = 1) {
    XdrWriter results;
    results.put_u32(kBulkSize);
    transmit({.xid = call.xid, .credits = credits, .writes = call.writes},
             rpc::encode_success(call.xid, results.finish()));
  }

  bool has_replies(std::size_t count) {
    return run_until([&] { return replies.size() >= count; });
  }

  void expect_late_write_to_fail(MemoryRegistration method) {
    open(method);
    const Header request = receive().header;
    write(1, request.writes.at(0).at(0));
    answer(request);
    ASSERT_TRUE(has_replies(1) && replies[0]);

    write(2, request.writes[0][0]);
    ASSERT_TRUE(run_until([&] { return peer->fault.has_value(); }));
    EXPECT_EQ(peer->fault->reason, Reason::protocol_error) << peer->fault->detail;
    EXPECT_EQ(peer->fault->number, EREMOTEIO) << peer->fault->detail;
    XdrReader reader(replies[0]->results);
    EXPECT_TRUE(
        test::same_bytes(reader.get_bulk(kBulkSize).bytes(), fabric::pattern(kBulkSize, 1)));
  }

  void TearDown() override {
    RawPeerTest::TearDown();
    dismiss_clients();
  }

  rpc::ClientCore* client = nullptr;
  std::deque<Result<Reply>> replies;
};

TEST_P(Requesting, WithWindowsAKeyIsDeadAfterItsReply) {
  expect_late_write_to_fail(MemoryRegistration::windows);
}

TEST_P(Requesting, WithRegisterAKeyIsDeadAfterItsReply) {
  expect_late_write_to_fail(MemoryRegistration::per_call);
}

TEST_P(Requesting, HasOneCreditUntilItIsGrantedMore) {
  open();
  const Header first = receive().header;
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
  transmit({.xid = receive().header.xid, .credits = 1, .kind = MessageKind::error});
  call();
  Header lie = receive().header;
  ++lie.writes.at(0).at(0).length;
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

INSTANTIATE_TEST_SUITE_P(, Requesting, testing::ValuesIn(sim::rdma_places()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rpcrdma::transport
