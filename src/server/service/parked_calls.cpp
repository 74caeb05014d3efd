#include "server/service/parked_calls.hpp"

#include <vector>

namespace rpcrdma::server {

void ParkedCalls::park(const WorkerPool::Share& share, TimePoint since, storage::Wakeup& awaited,
                       Resume resume) {
  const TimePoint until = since + longest_wait_;
  std::unique_lock lock(mutex_);
  const auto count = counts_.find(share.key);
  if (is_stopped_ || std::chrono::steady_clock::now() >= until ||
      (count != counts_.end() && count->second >= share.running / 2)) {
    lock.unlock();
    return resume(false);
  }
  const std::uint64_t id = ++last_id_;
  ++counts_[share.key];
  parked_.emplace(id, Parked{share.key, until, std::move(resume)});
  lock.unlock();
  timer_.request();
  awaited.then([this, id] { wake(id, true); });
}

void ParkedCalls::wake(std::uint64_t id, bool may_wait) {
  std::unique_lock lock(mutex_);
  const auto woken = parked_.extract(id);
  if (!woken) {
    return;
  }
  if (--counts_.at(woken.mapped().key) == 0) {
    counts_.erase(woken.mapped().key);
  }
  lock.unlock();
  woken.mapped().resume(may_wait);
}

bool ParkedCalls::wake_overdue() {
  const TimePoint now = std::chrono::steady_clock::now();
  std::vector<std::uint64_t> overdue;
  std::unique_lock lock(mutex_);
  for (const auto& [id, parked] : parked_) {
    if (parked.until <= now) {
      overdue.push_back(id);
    }
  }
  const bool has_more = parked_.size() > overdue.size();
  lock.unlock();
  for (const std::uint64_t id : overdue) {
    wake(id, false);
  }
  return has_more;
}

void ParkedCalls::stop() {
  timer_.stop();
  std::unique_lock lock(mutex_);
  is_stopped_ = true;
  const auto dropped = std::exchange(parked_, {});
  lock.unlock();
}

}  // namespace rpcrdma::server
