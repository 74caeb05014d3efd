// Our client, against a server that lies in its transport headers.

#include <algorithm>

#include "lib/rpc/rpc_message.hpp"
#include "raw_peer.hpp"
#include "world/wire.hpp"

namespace rpcrdma::transport {
namespace {

class LyingResponder : public RawServerTest {
 protected:
  static constexpr std::size_t kRoom = 6000;

  /// Makes a call that is given a Write chunk, or else a Reply chunk, and takes it.
  TransportHeader ask(bool for_bulk, MemoryRegistration method = MemoryRegistration::automatic) {
    make_call({.credentials = Credentials{.uid = user},
               .max_results_size = for_bulk ? 4 : kRoom,
               .max_bulk_size = for_bulk ? kRoom : 0},
              method);
    return receive().header;
  }

  void place(const Buffer& bytes, fabric::RdmaSegment target) {
    target.length = static_cast<std::uint32_t>(bytes.size());
    const std::vector<std::byte> copy(bytes.bytes().begin(), bytes.bytes().end());
    peer->post({fabric::make_wr(fabric::Opcode::rdma_write, {peer->memory(copy).local()}, target)});
  }

  /// Says that the call's Write chunk is full.
  void claim_bulk(const TransportHeader& call, std::uint32_t credits = 1) {
    reply_with_bulk(call, kRoom, credits);
  }

  Message next_results() {
    EXPECT_TRUE(run_until([this] { return !replies.empty(); }));
    Message results = std::move(replies.at(0)->results);
    replies.pop_front();
    return results;
  }

  /// Leaves another user's data in the memory that the next call will be given.
  void read_a_secret(MemoryRegistration method) {
    user = 1001;
    const TransportHeader call = ask(true, method);
    place(test::patterned(kRoom, 1), call.write_list.at(0).at(0));
    claim_bulk(call);
    EXPECT_FALSE(is_blank(next_results().bulk.at(0).data));
    user = ++last_user;
  }

  void expect_no_earlier_data(MemoryRegistration method) {
    read_a_secret(method);
    const TransportHeader for_bulk = ask(true);
    place(test::patterned(100, 2), for_bulk.write_list.at(0).at(0));
    claim_bulk(for_bulk);
    EXPECT_TRUE(is_blank(next_results().bulk.at(0).data.slice(100, kRoom)));

    read_a_secret(method);
    const TransportHeader for_reply = ask(false);
    place(sim::reply_message(for_reply.xid, {}).stream, for_reply.reply_chunk->at(0));
    transmit({.xid = for_reply.xid,
              .credits = 1,
              .proc = RdmaProc::RDMA_NOMSG,
              .reply_chunk = for_reply.reply_chunk});
    EXPECT_TRUE(is_blank(next_results().stream));
  }

  static bool is_blank(const Buffer& bytes) {
    return bytes.size() > kRoom / 2 && std::ranges::all_of(bytes.bytes(), [](std::byte value) {
             return value == std::byte{0};
           });
  }

  std::uint32_t user = 1000;
  std::uint32_t last_user = 2000;
};

TEST_P(LyingResponder, WithWindowsNoUserSeesAnothersBytes) {
  expect_no_earlier_data(MemoryRegistration::windows);
}

TEST_P(LyingResponder, WithThePoolNoUserSeesAnothersBytes) {
  expect_no_earlier_data(MemoryRegistration::pool);
}

TEST_P(LyingResponder, MemoryIsNotClearedBetweenOneUsersCalls) {
  read_a_secret(MemoryRegistration::pool);
  user = 1001;
  claim_bulk(ask(true));
  EXPECT_TRUE(
      test::same_bytes(next_results().bulk.at(0).data.bytes(), test::patterned(kRoom, 1).bytes()));
}

TEST_P(LyingResponder, AReplyToNoCallGrantsNothingAndAHugeGrantIsCutDown) {
  const TransportHeader first = ask(true);
  TransportHeader stray = first;
  stray.xid += 1000;
  claim_bulk(stray, 5);
  claim_bulk(first);
  next_results();
  claim_bulk(first, 5);
  const TransportHeader second = ask(true);
  EXPECT_EQ(client->status().connections[0].slots, 1U);

  claim_bulk(second, UINT32_MAX);
  next_results();
  EXPECT_GT(client->status().connections[0].slots, 1U);
  EXPECT_LE(client->status().connections[0].slots, tuning.rdma_credits);
  EXPECT_TRUE(replies.empty());
  EXPECT_EQ(closes(*client_log), "");
}

INSTANTIATE_TEST_SUITE_P(, LyingResponder, testing::ValuesIn(sim::rdma_backends()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace rpcrdma::transport
