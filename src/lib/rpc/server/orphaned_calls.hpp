#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <mutex>

#include "rpcrdma/address.hpp"

namespace rpcrdma::rpc {

/// Counts, for each address, the memory of calls that still run after their connection has closed.
/// No credit bounds that: a peer could send all that it may, hang up, and come again. Any thread
/// may call it.
class OrphanedCalls {
 public:
  explicit OrphanedCalls(std::size_t limit) : limit_(limit) {}

  std::size_t limit() const { return limit_; }

  void add(const Address& peer, std::size_t bytes) {
    if (bytes > 0) {
      const std::scoped_lock lock(mutex_);
      std::size_t& held = by_host_[peer.with_port(0)];
      hosts_over_limit_ += held <= limit_ && held + bytes > limit_ ? 1 : 0;
      held += bytes;
    }
  }

  void remove(const Address& peer, std::size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_host_.find(peer.with_port(0));
    std::size_t& held = found->second;
    hosts_over_limit_ -= held > limit_ && held - bytes <= limit_ ? 1 : 0;
    if (held -= bytes; held == 0) {
      by_host_.erase(found);
    }
  }

  /// Each call asks this, and takes no lock unless some address is over the limit.
  bool is_over_limit(const Address& peer) const {
    if (hosts_over_limit_.load(std::memory_order_relaxed) == 0) {
      return false;
    }
    const std::scoped_lock lock(mutex_);
    const auto found = by_host_.find(peer.with_port(0));
    return found != by_host_.end() && found->second > limit_;
  }

 private:
  const std::size_t limit_;
  std::atomic<std::size_t> hosts_over_limit_ = 0;
  mutable std::mutex mutex_;
  std::map<Address, std::size_t> by_host_;
};

}  // namespace rpcrdma::rpc
