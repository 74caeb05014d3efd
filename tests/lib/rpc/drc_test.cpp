#include "lib/rpc/drc/drc.hpp"

#include <gtest/gtest.h>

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
    cache.insert(key_for(xid), reply_of(4), 2 + xid % 3, {}, cache.allocate_index());
    ASSERT_LE(cache.size(), 100U);
  }
  EXPECT_LE(cache.allocate_index(), 100U) << "indexes are reused";
  EXPECT_TRUE(test::same_bytes(cache.lookup(key_for(0), 9, {}).value().stream.bytes(),
                               reply_of(8).stream.bytes()));
  EXPECT_TRUE(cache.lookup(key_for(5000), 9, {}));
  EXPECT_FALSE(cache.lookup(key_for(1), 9, {}));
}

TEST(Drc, IsBoundedInBytesAndInTime) {
  Drc cache({.bytes = 1000, .lifetime = std::chrono::hours(1)});
  for (Xid xid = 0; xid < 10; ++xid) {
    cache.insert(key_for(xid), reply_of(300), xid, {}, cache.allocate_index());
  }
  EXPECT_EQ(cache.size(), 3U);
  EXPECT_TRUE(cache.lookup(key_for(9), 1, TimePoint(std::chrono::minutes(59))));
  EXPECT_FALSE(cache.lookup(key_for(8), 1, TimePoint(std::chrono::minutes(61))));
}

}  // namespace
}  // namespace rpcrdma::rpc
