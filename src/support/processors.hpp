#pragma once

// The processors and memory that this process may use, and their NUMA nodes. `root` stands for `/`.

#include <cstddef>
#include <filesystem>
#include <optional>
#include <set>
#include <vector>

namespace rpcrdma {

using Processors = std::set<std::size_t>;

struct NumaNode {
  int number = 0;
  Processors processors;
};

/// This thread's affinity.
Processors allowed_processors();

/// Does nothing if the system refuses.
void confine_this_thread(const Processors& processors);

/// How many threads can run at once: `allowed`, or fewer under a cgroup's quota. At least 1.
std::size_t usable_processor_count(const Processors& allowed,
                                   const std::filesystem::path& root = "/");

/// In bytes: `installed`, or less under a cgroup's limit.
std::size_t usable_memory(std::size_t installed, const std::filesystem::path& root = "/");

/// Of the device with that directory in /sys/class/infiniband.
std::optional<int> numa_node_of_device(const std::filesystem::path& directory);

/// A node for each of `count` threads, with its share of `allowed`. Nodes that have an RDMA device
/// are filled first, in turns, up to a thread for each processor. Where there is only one node, no
/// thread gets any.
std::vector<std::optional<NumaNode>> spread_over_nodes(std::size_t count, const Processors& allowed,
                                                       const std::filesystem::path& root = "/");

}  // namespace rpcrdma
