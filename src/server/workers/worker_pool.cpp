#include "server/workers/worker_pool.hpp"

#include <algorithm>

#include "server/workers/lane_demand.hpp"
#include "server/workers/worker_shard.hpp"

namespace rpcrdma::server {

WorkerPool::WorkerPool(const Limits& limits, std::size_t shards)
    : demand_(shards > 1 ? std::make_unique<LaneDemand>() : nullptr) {
  // Each has the whole limits, so that it takes as many hung queues to fill one as to fill a pool.
  while (shards_.size() < shards) {
    shards_.push_back(std::make_unique<WorkerShard>(limits, demand_.get()));
  }
}

WorkerPool::~WorkerPool() {
  drain(Duration::zero());
  // A job may submit another to any shard, so all threads end before any shard does.
  for (const auto& shard : shards_) {
    shard->join();
  }
}

void WorkerPool::submit(std::uint64_t queue_id, OnStall on_stall, Job job, Share share) {
  shards_[shard_of(share.key, shards_.size())]->submit(queue_id, on_stall, std::move(job), share);
}

std::size_t WorkerPool::shard_of(std::uint64_t key, std::size_t shards) {
  // Fibonacci hashing spreads keys that rise in equal steps, whatever the step.
  constexpr std::uint64_t kGoldenRatio = 0x9e37'79b9'7f4a'7c15;
  return (key * kGoldenRatio >> 32) * shards >> 32;
}

bool WorkerPool::drain(Duration timeout) {
  const TimePoint deadline = std::chrono::steady_clock::now() + timeout;
  for (const auto& shard : shards_) {
    shard->close();
  }
  return std::ranges::all_of(shards_, [&](auto& shard) { return shard->await_end(deadline); });
}

}  // namespace rpcrdma::server
