#include "support/polling.hpp"

#include <gtest/gtest.h>

namespace rpcrdma {
namespace {

using namespace std::literals;

/// The share of a second that is spent looking, if work comes at intervals of `gap`.
double share_spent_looking(PollingPolicy& policy, TimePoint& now, Duration gap) {
  Duration spent{};
  for (const TimePoint end = now + 1s; now < end; now += gap) {
    if (policy.allows(now)) {
      const Duration look = std::min(gap, PollingPolicy::kWindow);
      policy.record(now, now + look, look == gap);
      spent += look;
    }
  }
  return std::chrono::duration<double>(spent).count();
}

TEST(Polling, FollowsTheLoadDownAndUpAgain) {
  PollingPolicy policy(true);
  TimePoint now;
  EXPECT_GT(share_spent_looking(policy, now, 20us), 0.99);
  EXPECT_LT(share_spent_looking(policy, now, 300us), 0.02);
  EXPECT_GT(share_spent_looking(policy, now, 20us), 0.95);
}

TEST(Polling, GivesWayToAProgramThatWantsTheProcessor) {
  PollingPolicy policy(true);
  const TimePoint now;
  policy.record(now, now + 3ms, true);
  EXPECT_FALSE(policy.allows(now + 200ms));
  EXPECT_TRUE(policy.allows(now + 1s));
}

TEST(Polling, NeverHappensOnOneProcessor) {
  EXPECT_FALSE(PollingPolicy(false).allows(TimePoint()));
}

}  // namespace
}  // namespace rpcrdma
