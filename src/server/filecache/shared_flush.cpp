#include "server/filecache/shared_flush.hpp"

#include <algorithm>
#include <utility>

namespace rpcrdma::storage {

ErrnoOr<void> SharedFlush::await(Durability durability, const Flush& flush) {
  std::unique_lock lock(mutex_);
  const std::uint64_t wanted = begun_ + 1;
  const std::uint64_t earlier_failures = failures_;
  needed_ = std::max(needed_, durability);
  if (++waiting_ == expected_) {
    gathered_.notify_one();
  }
  ended_[wanted % 2].wait(lock, [&] { return finished_ >= wanted || !has_leader_; });
  const bool leads = finished_ < wanted;
  if (leads) {
    lead(lock, flush);
  }
  const ErrnoOr<void> outcome = failures_ == earlier_failures ? ErrnoOr<void>() : last_failure_;
  lock.unlock();
  if (leads) {
    // Of the next batch only a leader is woken, and first. By now that batch may have begun and a
    // later one be waiting with this one's parity, which is woken for nothing and waits again.
    ended_[(wanted + 1) % 2].notify_one();
    ended_[wanted % 2].notify_all();
  }
  return outcome;
}

std::size_t SharedFlush::waiting() const {
  const std::lock_guard lock(mutex_);
  return waiting_;
}

/// Those whom a flush answers tend to come straight back. Without a pause for them, callers would
/// split into two batches that take turns, and each would wait for two flushes. The pause is a
/// fraction of the last flush, counted from its end, and a lone caller never has one.
void SharedFlush::lead(std::unique_lock<std::mutex>& lock, const Flush& flush) {
  constexpr Clock::duration kLongestPause = std::chrono::milliseconds(5);
  has_leader_ = true;
  while (waiting_ < expected_ && Clock::now() < gather_until_) {
    gathered_.wait_until(lock, gather_until_);
  }
  ++begun_;
  const std::size_t batch = std::exchange(waiting_, 0);
  const Durability durability = std::exchange(needed_, Durability::none);
  lock.unlock();
  const Clock::time_point began = Clock::now();
  const ErrnoOr<void> flushed = flush(durability);
  const Clock::time_point ended = Clock::now();
  lock.lock();
  if (!flushed) {
    ++failures_;
    last_failure_ = flushed.error();
  }
  ++finished_;
  has_leader_ = false;
  expected_ = batch + waiting_;
  gather_until_ = ended + std::min((ended - began) / 4, kLongestPause);
}

}  // namespace rpcrdma::storage
