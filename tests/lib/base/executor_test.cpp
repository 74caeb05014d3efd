#include "support/executor.hpp"

#include <gtest/gtest.h>

#include <csignal>
#include <future>
#include <memory>

namespace rpcrdma {
namespace {

bool is_blocked_here(int signal) {
  sigset_t mask;
  ::pthread_sigmask(SIG_BLOCK, nullptr, &mask);
  return ::sigismember(&mask, signal) == 1;
}

TEST(Executor, AJobTakesOnlyItsOwnFaultsAndLeavesItsStartersMaskAlone) {
  bool blocks_termination = false;
  bool blocks_faults = true;
  BackgroundJob::start("test", [&] {
    blocks_termination = is_blocked_here(SIGTERM);
    blocks_faults = is_blocked_here(SIGSEGV);
  })->wait();
  EXPECT_TRUE(blocks_termination);
  EXPECT_FALSE(blocks_faults);
  EXPECT_FALSE(is_blocked_here(SIGTERM));
}

TEST(Executor, AStuckJobCanBeAbandonedAndHoldsUpNoOther) {
  std::promise<void> release;
  std::promise<void> end;
  std::future<void> ended = end.get_future();
  {
    auto stuck = BackgroundJob::start(
        "test", [released = release.get_future(), end = std::move(end)]() mutable {
          released.wait();
          end.set_value();
        });
    EXPECT_FALSE(stuck->wait_for({}));
    stuck->abandon();
  }
  const auto owned = std::make_shared<int>();
  auto other = BackgroundJob::start("test", [owned] { *owned = 1; });
  ASSERT_TRUE(other->wait_for(std::chrono::hours(1)));
  EXPECT_EQ(*owned, 1);
  EXPECT_EQ(owned.use_count(), 1);
  release.set_value();
  ended.get();
}

}  // namespace
}  // namespace rpcrdma
