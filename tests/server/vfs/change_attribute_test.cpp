#include "server/vfs/change_attribute.hpp"

#include <gtest/gtest.h>

namespace rpcrdma::storage {
namespace {

using Granularity = ChangeAttribute::Granularity;

FileStat seen(Timestamp ctime, Timestamp observed) {
  return {.ctime = ctime, .observed = observed};
}

TEST(ChangeAttribute, TwoLooksWithinOneTickNeverAgreeAndLaterOnesAlwaysDo) {
  const ChangeAttribute change(Granularity::tick);
  const Timestamp tick{100, 4'000'000};
  const std::uint64_t first = change.of(seen(tick, {100, 5'000'000}));
  const std::uint64_t second = change.of(seen(tick, {100, 6'000'000}));
  const std::uint64_t settled = change.of(seen(tick, {101, 0}));
  EXPECT_LT(first, second);
  EXPECT_LT(second, settled);
  EXPECT_EQ(change.of(seen(tick, {500, 0})), settled);
}

TEST(ChangeAttribute, WholeSecondsSettleOnlyOnceTheSecondIsOver) {
  const ChangeAttribute change(Granularity::second);
  EXPECT_LT(change.of(seen({100, 0}, {100, 500'000'000})),
            change.of(seen({100, 0}, {100, 900'000'000})));
  EXPECT_EQ(change.of(seen({100, 0}, {102, 0})), change.of(seen({100, 0}, {103, 0})));
  EXPECT_EQ(change.time_delta(), (Timestamp{1, 0}));
}

TEST(ChangeAttribute, AClientsOwnChangeIsNotTakenForAnothers) {
  ChangeAttribute change(Granularity::tick);
  const Timestamp tick{100, 4'000'000};
  const std::uint64_t first = change.after_own_change(seen(tick, tick), {100, 5'000'000});
  EXPECT_EQ(change.of(seen(tick, {100, 6'000'000})), first);
  EXPECT_GT(change.after_own_change(seen(tick, tick), {100, 7'000'000}), first);
}

}  // namespace
}  // namespace rpcrdma::storage
