#include "lib/rpc/drc/drc.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>

#include "rpcrdma/xdr.hpp"
#include "testing/flatten.hpp"
#include "testing/helpers.hpp"

namespace rpcrdma::rpc {
namespace {

DrcKey key_for(Xid xid) { return {.xid = xid}; }

Message reply_of(std::size_t size) { return {.stream = test::patterned(size, size)}; }

TEST(DrcKey, IgnoresPortAndChunkLayoutButTellsAReusedXidFromARetransmission) {
  const Address host = *Address::parse("192.0.2.1", 700);
  const auto write_of = [](std::uint64_t seed) {
    XdrWriter writer;
    writer.put_bulk(test::patterned(5001, seed));
    return DecodedCall{.xid = 9, .procedure = 7, .arguments = writer.finish()};
  };
  const DrcKey original = DrcKey::of(host, write_of(1));
  DecodedCall retry = write_of(1);
  retry.arguments = flatten(retry.arguments);
  EXPECT_EQ(DrcKey::of(host.with_port(701), retry), original);

  EXPECT_NE(DrcKey::of(host, write_of(2)), original);
  EXPECT_NE(DrcKey::of(*Address::parse("192.0.2.2", 700), retry), original);
  retry.credentials = Credentials{.uid = 1};
  EXPECT_NE(DrcKey::of(host, retry), original);
}

TEST(Drc, BusyConnectionsCannotPushOutTheRepliesOfOneThatIsCutOff) {
  Drc cache({.entries = 100, .most_per_connection = 80, .safe_per_connection = 10});
  cache.insert(key_for(0), reply_of(8), 1, {}, cache.allocate_index());
  for (Xid xid = 1; xid <= 5000; ++xid) {
    const Drc::Index index = cache.begin(key_for(xid), {2 + xid % 3}, {}).index.value();
    ASSERT_LE(index, 100U) << "indexes are reused";
    cache.insert(key_for(xid), reply_of(4), 2 + xid % 3, {}, index);
    ASSERT_LE(cache.size(), 100U);
  }
  EXPECT_TRUE(test::same_bytes(cache.begin(key_for(0), {9}, {}).reply.value().stream.bytes(),
                               reply_of(8).stream.bytes()));
  EXPECT_TRUE(cache.begin(key_for(5000), {9}, {}).reply);
  EXPECT_FALSE(cache.begin(key_for(1), {9}, {}).reply);
}

TEST(Drc, IsBoundedInBytesAndInTime) {
  Drc cache({.bytes = 1000, .lifetime = std::chrono::hours(1)});
  for (Xid xid = 0; xid < 10; ++xid) {
    cache.insert(key_for(xid), reply_of(300), xid, {}, cache.allocate_index());
  }
  EXPECT_EQ(cache.size(), 3U);
  EXPECT_TRUE(cache.begin(key_for(9), {1}, TimePoint(std::chrono::minutes(59))).reply);
  EXPECT_FALSE(cache.begin(key_for(8), {1}, TimePoint(std::chrono::minutes(61))).reply);
}

TEST(Drc, KeepsTheReplyOfACutOffConnectionWhateverLoopsTheBusyOnesAreOn) {
  Drc cache({.entries = 1600, .most_per_connection = 800, .safe_per_connection = 10}, 16);
  cache.insert(key_for(0), reply_of(8), 1, {}, cache.allocate_index());
  for (Xid xid = 1; xid <= 20000; ++xid) {
    const ConnectionId connection = 2 + xid % 64;
    const Drc::Index index = cache.begin(key_for(xid), {connection}, {}).index.value();
    ASSERT_LE(index, 1600U + 16) << "indexes are reused";
    cache.insert(key_for(xid), reply_of(4), connection, {}, index);
  }
  EXPECT_EQ(cache.size(), 1600U);
  EXPECT_TRUE(cache.begin(key_for(0), {99}, {}).reply);
}

/// Every thread sends every call, as its own connection. The cache is small enough that evictions
/// race with the lookups.
TEST(Drc, NoCallRunsTwiceAtOnceAndNoIndexIsSharedWhenLoopsRace) {
  constexpr std::size_t kLoops = 16;
  constexpr Xid kCalls = 300;
  Drc cache({.entries = 64, .safe_per_connection = 1}, kLoops);
  std::vector<std::atomic<int>> running(kCalls);
  std::vector<std::atomic<int>> index_users(64 * (kLoops + 2));
  const auto send_all = [&](ConnectionId connection) {
    for (Xid xid = 0; xid < kCalls; ++xid) {
      const Drc::Lookup found = cache.begin(key_for(xid), {connection}, {});
      if (found.reply) {
        EXPECT_TRUE(test::same_bytes(found.reply->stream.bytes(), reply_of(xid).stream.bytes()));
      } else if (found.index) {
        EXPECT_EQ(++running[xid], 1);
        EXPECT_EQ(++index_users.at(*found.index), 1);
        std::this_thread::yield();
        --index_users.at(*found.index);
        --running[xid];
        cache.insert(key_for(xid), reply_of(xid), connection, {}, *found.index);
      }
    }
  };
  {
    std::vector<std::jthread> loops;
    for (ConnectionId connection = 1; connection <= kLoops; ++connection) {
      loops.emplace_back(send_all, connection);
    }
  }
  EXPECT_LE(cache.size(), 64U);
}

}  // namespace
}  // namespace rpcrdma::rpc
