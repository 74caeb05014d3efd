#include "support/processors.hpp"

#include <gtest/gtest.h>

#include <fstream>

#include "testing/helpers.hpp"

namespace rpcrdma {
namespace {

class ProcessorsOfAMachine : public testing::Test {
 protected:
  void put(const std::string& name, const std::string& line) const {
    std::filesystem::create_directories((root.path() / name).parent_path());
    std::ofstream(root.path() / name) << line << '\n';
  }

  std::vector<int> nodes_for(std::size_t threads, const Processors& allowed) const {
    std::vector<int> numbers;
    for (const auto& node : spread_over_nodes(threads, allowed, root.path())) {
      numbers.push_back(node ? node->number : -1);
    }
    return numbers;
  }

  test::ScratchDirectory root;
};

TEST_F(ProcessorsOfAMachine, ThreadsFillTheCardsNodeFirstWithinTheAffinity) {
  put("sys/devices/system/node/online", "0,2");
  put("sys/devices/system/node/node0/cpulist", "0-1,4");
  put("sys/devices/system/node/node2/cpulist", "2-3,5");
  const Processors allowed{0, 1, 2, 3, 4};
  EXPECT_EQ(nodes_for(4, allowed), (std::vector{0, 2, 0, 2}));

  put("sys/class/infiniband/mlx5_0/device/numa_node", "2");
  put("sys/class/infiniband/rxe0/device/numa_node", "-1");
  EXPECT_EQ(nodes_for(6, allowed), (std::vector{2, 2, 0, 0, 0, 2}));
  EXPECT_EQ(spread_over_nodes(1, allowed, root.path())[0].value().processors, (Processors{2, 3}));
  EXPECT_EQ(nodes_for(2, {0, 1}), (std::vector{-1, -1}));
}

TEST_F(ProcessorsOfAMachine, TheTightestQuotaOfAnyEnclosingCgroupCounts) {
  const Processors allowed{0, 1, 2, 3, 4, 5};
  EXPECT_EQ(usable_processor_count(allowed, root.path()), 6U);
  put("proc/self/cgroup", "1:name=systemd:/other\n0::/system.slice/rpcrdmad.service");
  put("sys/fs/cgroup/system.slice/rpcrdmad.service/cpu.max", "max 100000");
  EXPECT_EQ(usable_processor_count(allowed, root.path()), 6U);
  put("sys/fs/cgroup/system.slice/cpu.max", "250000 100000");
  EXPECT_EQ(usable_processor_count(allowed, root.path()), 3U);
  put("sys/fs/cgroup/cpu.max", "5000 100000");
  EXPECT_EQ(usable_processor_count(allowed, root.path()), 1U);

  put("sys/fs/cgroup/system.slice/rpcrdmad.service/memory.max", "max");
  EXPECT_EQ(usable_memory(5000, root.path()), 5000U);
  put("sys/fs/cgroup/system.slice/memory.max", "4096");
  EXPECT_EQ(usable_memory(5000, root.path()), 4096U);
}

}  // namespace
}  // namespace rpcrdma
