#pragma once

#include <cstddef>
#include <map>

#include "rpcrdma/address.hpp"

namespace rpcrdma::rpc {

/// Counts, for each address, the memory of calls that still run after their connection has closed.
/// No credit bounds that: a peer could send all that it may, hang up, and come again.
class OrphanedCalls {
 public:
  void add(const Address& peer, std::size_t bytes) {
    if (bytes > 0) {
      by_host_[peer.with_port(0)] += bytes;
    }
  }

  void remove(const Address& peer, std::size_t bytes) {
    const auto found = by_host_.find(peer.with_port(0));
    found->second -= bytes;
    if (found->second == 0) {
      by_host_.erase(found);
    }
  }

  std::size_t bytes_of(const Address& peer) const {
    if (by_host_.empty()) {
      return 0;
    }
    const auto found = by_host_.find(peer.with_port(0));
    return found == by_host_.end() ? 0 : found->second;
  }

 private:
  std::map<Address, std::size_t> by_host_;
};

}  // namespace rpcrdma::rpc
