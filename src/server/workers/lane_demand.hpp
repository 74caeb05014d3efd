#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "server/workers/worker_pool.hpp"

namespace rpcrdma::server {

/// Divides each lane's places among the shards that have a backlog in it, by how many clients each
/// has waiting. A job only reads the total, which changes when a backlog begins, grows or has
/// ended. Thread-safe.
class LaneDemand {
 public:
  /// One shard's part in one lane's demand, under that shard's lock.
  class Claim {
   public:
    Claim(LaneDemand& all, std::uint64_t queue_id, WorkerPool::Lane lane);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { set_weight(0); }

    /// Notes that so many clients are waiting, at least one.
    void renew(std::size_t clients);

    /// Lowers the claim to the most that renew() was told since the last review. Returns whether
    /// any is left.
    bool review();

    std::size_t part_of(std::size_t places) const { return places * weight_ / *total_; }

   private:
    void set_weight(std::size_t weight);

    std::shared_ptr<std::atomic<std::size_t>> total_;
    std::size_t weight_ = 0;
    std::size_t peak_ = 0;
  };

 private:
  std::mutex mutex_;
  std::map<std::pair<std::uint64_t, WorkerPool::Lane>, std::weak_ptr<std::atomic<std::size_t>>>
      totals_;
};

}  // namespace rpcrdma::server
