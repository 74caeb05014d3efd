#include "admin/process/heap_sweeper.hpp"

#include <gtest/gtest.h>

#include "world/world.hpp"

namespace rpcrdma::control {
namespace {

using namespace std::chrono_literals;

TEST(HeapSweeper, SweepsOnceAfterEachSpellOfWorkAndNeverDuringOne) {
  sim::World world(1);
  Duration used = 1s;
  int sweeps = 0;
  const auto slow_sweep = [&] {
    ++sweeps;
    used += 100ms;
  };
  const HeapSweeper sweeper(world.spawn(), {[&] { return used; }, slow_sweep});
  const auto spend_each_interval = [&](Duration work) {
    for (int interval = 0; interval < 10; ++interval) {
      used += work;
      world.run_for(HeapSweeper::kInterval);
    }
  };

  spend_each_interval(1ms);
  EXPECT_EQ(sweeps, 0);
  for (const int spell : {1, 2}) {
    spend_each_interval(500ms);
    EXPECT_EQ(sweeps, spell - 1);
    spend_each_interval(1ms);
    EXPECT_EQ(sweeps, spell);
  }
}

}  // namespace
}  // namespace rpcrdma::control
