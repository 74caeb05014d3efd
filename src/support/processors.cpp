#include "support/processors.hpp"

#include <sched.h>

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <string>
#include <tuple>

namespace rpcrdma {
namespace {

/// The kernel refuses a mask that is smaller than its own, and is built for 8,192 at most.
constexpr std::size_t kMasks = 8192 / CPU_SETSIZE;

/// Reads a list such as `0-3,8`, and keeps those of its numbers that `wanted` accepts.
template <typename Predicate>
std::set<std::size_t> read_list(const std::filesystem::path& path, Predicate wanted) {
  std::set<std::size_t> numbers;
  std::ifstream file(path);
  for (std::size_t first = 0; file >> first; file.ignore()) {
    std::size_t last = first;
    if (file.peek() == '-') {
      file.ignore() >> last;
    }
    for (std::size_t number = first; number <= last; ++number) {
      if (wanted(number)) {
        numbers.insert(number);
      }
    }
  }
  return numbers;
}

std::vector<NumaNode> nodes_within(const Processors& allowed, const std::filesystem::path& root) {
  const std::filesystem::path directory = root / "sys/devices/system/node";
  std::vector<NumaNode> nodes;
  for (const std::size_t number :
       read_list(directory / "online", [](std::size_t /*node*/) { return true; })) {
    Processors own = read_list(directory / ("node" + std::to_string(number)) / "cpulist",
                               [&](std::size_t processor) { return allowed.contains(processor); });
    if (!own.empty()) {
      nodes.push_back({static_cast<int>(number), std::move(own)});
    }
  }
  return nodes;
}

std::set<int> nodes_with_devices(const std::filesystem::path& root) {
  std::set<int> nodes;
  std::error_code error;
  for (std::filesystem::directory_iterator device(root / "sys/class/infiniband", error);
       device != std::filesystem::directory_iterator(); device.increment(error)) {
    if (const std::optional<int> node = numa_node_of_device(device->path())) {
      nodes.insert(*node);
    }
  }
  return nodes;
}

/// The directories of this process's cgroup and of those above it, in the unified hierarchy.
std::vector<std::filesystem::path> enclosing_cgroups(const std::filesystem::path& root) {
  std::vector<std::filesystem::path> groups{root / "sys/fs/cgroup"};
  std::ifstream file(root / "proc/self/cgroup");
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("0::/")) {
      for (const std::filesystem::path& name : std::filesystem::path(line.substr(4))) {
        groups.push_back(groups.back() / name);
      }
    }
  }
  return groups;
}

}  // namespace

Processors allowed_processors() {
  std::vector<cpu_set_t> mask(kMasks);
  const std::size_t size = kMasks * sizeof(cpu_set_t);
  Processors allowed;
  if (::sched_getaffinity(0, size, mask.data()) == 0) {
    for (std::size_t processor = 0; processor < kMasks * CPU_SETSIZE; ++processor) {
      if (CPU_ISSET_S(processor, size, mask.data())) {
        allowed.insert(processor);
      }
    }
  }
  return allowed;
}

void confine_this_thread(const Processors& processors) {
  std::vector<cpu_set_t> mask(kMasks);
  const std::size_t size = kMasks * sizeof(cpu_set_t);
  for (const std::size_t processor : processors) {
    CPU_SET_S(processor, size, mask.data());
  }
  (void)::sched_setaffinity(0, size, mask.data());
}

std::size_t usable_processor_count(const Processors& allowed, const std::filesystem::path& root) {
  std::size_t count = allowed.size();
  for (const std::filesystem::path& group : enclosing_cgroups(root)) {
    std::size_t quota = 0;
    std::size_t period = 0;
    if (std::ifstream file(group / "cpu.max"); file >> quota >> period && period > 0) {
      count = std::min(count, (quota + period - 1) / period);
    }
  }
  return std::max<std::size_t>(count, 1);
}

std::size_t usable_memory(std::size_t installed, const std::filesystem::path& root) {
  for (const std::filesystem::path& group : enclosing_cgroups(root)) {
    if (std::size_t limit = 0; std::ifstream(group / "memory.max") >> limit) {
      installed = std::min(installed, limit);
    }
  }
  return installed;
}

std::optional<int> numa_node_of_device(const std::filesystem::path& directory) {
  int node = -1;
  std::ifstream file(directory / "device/numa_node");
  return file >> node && node >= 0 ? std::optional(node) : std::nullopt;
}

std::vector<std::optional<NumaNode>> spread_over_nodes(std::size_t count, const Processors& allowed,
                                                       const std::filesystem::path& root) {
  std::vector<std::optional<NumaNode>> places(count);
  const std::vector<NumaNode> nodes = nodes_within(allowed, root);
  if (nodes.size() < 2) {
    return places;
  }
  const std::set<int> near = nodes_with_devices(root);
  std::vector<std::size_t> threads(nodes.size());
  const auto rank = [&](std::size_t node) {
    return std::tuple(threads[node] / nodes[node].processors.size(),
                      !near.contains(nodes[node].number), threads[node]);
  };
  for (std::optional<NumaNode>& place : places) {
    std::size_t best = 0;
    for (std::size_t node = 1; node < nodes.size(); ++node) {
      best = rank(node) < rank(best) ? node : best;
    }
    ++threads[best];
    place = nodes[best];
  }
  return places;
}

}  // namespace rpcrdma
