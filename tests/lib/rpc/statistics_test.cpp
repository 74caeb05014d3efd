#include <gtest/gtest.h>

#include "lib/rpc/call_statistics.hpp"

namespace rpcrdma::rpc {
namespace {

std::size_t bucket_for(Duration latency) {
  CallStatistics statistics;
  statistics.begin(1, 1, 1, 0, {}).end(0, TimePoint(latency));
  const LatencyHistogram histogram = statistics.rows().at(0).latency;
  EXPECT_DOUBLE_EQ(histogram.sum.count(), std::chrono::duration<double>(latency).count());
  return std::ranges::find(histogram.counts, 1U) - histogram.counts.begin();
}

TEST(Statistics, ABucketHoldsItsBoundAndNothingLonger) {
  EXPECT_EQ(bucket_for({}), 0U);
  for (std::size_t bucket = 0; bucket < LatencyHistogram::kBounds; ++bucket) {
    EXPECT_EQ(bucket_for(LatencyHistogram::upper_bound(bucket)), bucket);
    EXPECT_EQ(bucket_for(LatencyHistogram::upper_bound(bucket) + Duration(1)), bucket + 1);
  }
  EXPECT_EQ(bucket_for(std::chrono::years(1)), LatencyHistogram::kBounds);
}

TEST(Statistics, TheTableIsBoundedAndItsRowsGoOnCounting) {
  CallStatistics statistics;
  for (std::uint32_t call = 0; call < 2000; ++call) {
    statistics.begin(1, 1, call % 1000, 0, {}).end(0, {});
  }
  ASSERT_EQ(statistics.rows().size(), ProcedureStatus::kMaxListed);
  EXPECT_EQ(statistics.rows().back().calls, 2U);
}

}  // namespace
}  // namespace rpcrdma::rpc
