#include "server/workers/lane_demand.hpp"

#include <algorithm>

namespace rpcrdma::server {

LaneDemand::Claim::Claim(LaneDemand& all, std::uint64_t queue_id, WorkerPool::Lane lane) {
  const std::lock_guard lock(all.mutex_);
  std::erase_if(all.totals_, [](const auto& entry) { return entry.second.expired(); });
  auto& known = all.totals_[{queue_id, lane}];
  total_ = known.lock();
  if (!total_) {
    known = total_ = std::make_shared<std::atomic<std::size_t>>(0);
  }
  renew(1);
}

void LaneDemand::Claim::renew(std::size_t clients) {
  peak_ = std::max(peak_, clients);
  set_weight(std::max(weight_, peak_));
}

bool LaneDemand::Claim::review() {
  set_weight(std::exchange(peak_, 0));
  return weight_ > 0;
}

void LaneDemand::Claim::set_weight(std::size_t weight) {
  if (weight != weight_) {
    *total_ += weight - std::exchange(weight_, weight);  // A decrease wraps around, as it should.
  }
}

}  // namespace rpcrdma::server
