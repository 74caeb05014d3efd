// The pattern and the percentiles, against plain ways of computing the same.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <vector>

#include "admin/bench/latencies.hpp"
#include "admin/probe/pattern.hpp"

namespace rpcrdma::diagnosis {
namespace {

TEST(Pattern, IsFixedByTheWire) {
  // Bits 16 to 23 of 48271, 182605794 and 1291394886: the first three of std::minstd_rand.
  std::array<std::byte, 3> bytes{};
  probe::fill_pattern(bytes, probe::kPatternPeriod);
  EXPECT_EQ(bytes, (std::array{std::byte{0x00}, std::byte{0xe2}, std::byte{0xf9}}));
}

TEST(Pattern, ShowsAnyChangedByteAndAnyShift) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 100; ++round) {
    SCOPED_TRACE(round);
    const std::uint64_t position = round == 0 ? ~std::uint64_t{0} : random();
    std::vector<std::byte> bytes(64 + random() % (3 * probe::kPatternPeriod));
    probe::fill_pattern(bytes, position);
    ASSERT_EQ(probe::find_damage(bytes, position), std::nullopt);

    const std::size_t offset = random() % bytes.size();
    const std::uint64_t start = position % probe::kPatternPeriod;
    EXPECT_EQ(probe::find_damage(std::span(bytes).subspan(offset), start + offset), std::nullopt);
    EXPECT_NE(probe::find_damage(bytes, start + 4096 * (1 + random() % 256)), std::nullopt);
    bytes[offset] ^= std::byte{1} << (random() % 8);
    EXPECT_EQ(probe::find_damage(bytes, position), offset);
  }
}

TEST(Latencies, PercentilesAreWithinOnePercentOfTheSortedTimes) {
  std::mt19937_64 random(2);
  for (const std::size_t count : {1, 2, 10, 1000, 20000}) {
    Latencies latencies;
    std::vector<Duration> times;
    for (std::size_t index = 0; index < count; ++index) {
      const auto shift = 1 + random() % 63;
      latencies.add(times.emplace_back(random() >> shift));
    }
    std::ranges::sort(times);
    EXPECT_EQ(latencies.least(), times.front());
    EXPECT_EQ(latencies.most(), times.back());
    for (std::size_t percent = 1; percent <= 100; ++percent) {
      const auto exact = static_cast<double>(times[(percent * count + 99) / 100 - 1].count());
      EXPECT_NEAR(static_cast<double>(latencies.percentile(static_cast<double>(percent)).count()),
                  exact, exact / 100)
          << percent << "% of " << count;
    }
  }
}

TEST(Latencies, TheMeanIsExact) {
  Latencies latencies;
  EXPECT_EQ(latencies.mean(), Duration::zero());
  EXPECT_EQ(latencies.percentile(50), Duration::zero());
  latencies.add(Duration(1000001));
  latencies.add(Duration(3));
  EXPECT_EQ(latencies.mean(), Duration(500002));
}

}  // namespace
}  // namespace rpcrdma::diagnosis
