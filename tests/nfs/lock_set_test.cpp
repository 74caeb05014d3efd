#include "nfs/common/lock_set.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>

namespace rpcrdma::nfs {
namespace {

TEST(LockSet, AgreesWithAByteByByteModel) {
  constexpr std::uint64_t kSize = 24;
  std::mt19937 random(1);
  std::array<std::optional<LockKind>, kSize> model;
  LockSet set;
  for (int round = 0; round < 2000; ++round) {
    const std::uint64_t first = random() % kSize;
    const LockRange range{first, first + random() % (kSize - first)};
    const auto choice = random() % 3;
    const auto kind = choice == 2 ? std::nullopt : std::optional(static_cast<LockKind>(choice));
    kind ? set.add({range, *kind}) : set.remove(range);
    std::fill(model.begin() + range.first, model.begin() + range.last + 1, kind);

    std::vector<RangeLock> runs;
    for (std::uint64_t at = 0; at < kSize; ++at) {
      if (model[at] && at > 0 && model[at - 1] == model[at]) {
        ++runs.back().range.last;
      } else if (model[at]) {
        runs.push_back({{at, at}, *model[at]});
      }
    }
    ASSERT_EQ(set.all(), runs) << round;
  }
}

TEST(LockSet, AgreesWithAnArrayOfBytesAtBothEndsOfAFile) {
  // The middle cell stands for all but the first and last few bytes.
  constexpr std::size_t kCells = 17;
  const auto start_of = [](std::size_t cell) -> std::uint64_t {
    return cell <= kCells / 2 ? cell : cell - kCells;
  };
  std::mt19937 random(1);
  LockSet set;
  std::array<std::optional<LockKind>, kCells> model{};
  for (int step = 0; step < 5000; ++step) {
    const auto [first, last] = std::minmax({random() % kCells, random() % kCells});
    const auto mode =
        random() % 3 == 0 ? std::nullopt : std::optional(static_cast<LockKind>(random() % 2));
    const LockRange range{start_of(first), start_of(last + 1) - 1};
    mode ? set.add({range, *mode}) : set.remove(range);
    std::fill(model.begin() + first, model.begin() + last + 1, mode);

    std::vector<RangeLock> expected;
    for (std::size_t cell = 0; cell < kCells; ++cell) {
      if (model[cell] && cell > 0 && model[cell] == model[cell - 1]) {
        expected.back().range.last = start_of(cell + 1) - 1;
      } else if (model[cell]) {
        expected.push_back({{start_of(cell), start_of(cell + 1) - 1}, *model[cell]});
      }
    }
    ASSERT_EQ(set.all(), expected) << "step " << step;
  }
}

}  // namespace
}  // namespace rpcrdma::nfs
