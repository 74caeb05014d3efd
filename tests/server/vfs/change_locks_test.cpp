// Who may change a file at the same time.

#include "server/vfs/change_locks.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <thread>
#include <vector>

namespace rpcrdma::storage {
namespace {

TEST(ChangeLock, IsSharedByOnePeerAndHoldsUpNoOtherInode) {
  ChangeLocks locks;
  const Address peer = *Address::parse("192.0.2.1", 700);
  const ChangeLocks::Guard held(locks, 0, &peer);
  std::uint64_t taken = 0;
  std::jthread([&] {
    const ChangeLocks::Guard shared(locks, 0, &peer);
    for (std::uint64_t ino = 1; ino <= 256; ++ino) {
      const ChangeLocks::Guard other(locks, ino);
      ++taken;
    }
  }).join();
  EXPECT_EQ(taken, 256U);
}

TEST(ChangeLock, ExcludesOtherPeersAndThoseWhoNameNone) {
  ChangeLocks locks;
  const std::array peers{*Address::parse("192.0.2.1", 700), *Address::parse("192.0.2.2", 700)};
  const std::array<const Address*, 6> sharers{&peers[0], &peers[0], &peers[1],
                                              &peers[1], nullptr,   nullptr};
  std::array<std::atomic<bool>, sharers.size()> holds{};
  std::atomic<int> overlaps = 0;
  const auto contend = [&](std::size_t self) {
    for (int round = 0; round < 200; ++round) {
      const ChangeLocks::Guard guard(locks, 7, sharers[self]);
      holds[self] = true;
      std::this_thread::yield();
      for (std::size_t other = 0; other < sharers.size(); ++other) {
        const bool may_share = other == self || (sharers[self] && sharers[self] == sharers[other]);
        overlaps += holds[other] && !may_share ? 1 : 0;
      }
      holds[self] = false;
    }
  };
  std::vector<std::jthread> threads;
  threads.reserve(sharers.size());
  for (std::size_t self = 0; self < sharers.size(); ++self) {
    threads.emplace_back(contend, self);
  }
  threads.clear();
  EXPECT_EQ(overlaps, 0);
}

}  // namespace
}  // namespace rpcrdma::storage
