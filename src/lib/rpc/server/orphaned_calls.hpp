#pragma once

#include <cstddef>
#include <map>
#include <unordered_map>

#include "rpcrdma/address.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma::rpc {

/// Counts, for each address, the memory of calls that still run after their connection has closed.
/// No credit bounds that: a peer could send all that it may, hang up, and come again.
class OrphanedCalls {
 public:
  void begin(ConnectionId connection, const Address& peer, std::size_t bytes) {
    Running& running = running_[connection];
    running.host = peer.with_port(0);
    running.bytes += bytes;
  }

  void end(ConnectionId connection, std::size_t bytes) {
    Running& running = running_.at(connection);
    running.bytes -= bytes;
    if (!running.is_closed) {
      return;
    }
    std::size_t& of_host = by_host_.at(running.host);
    of_host -= bytes;
    if (of_host == 0) {
      by_host_.erase(running.host);
    }
    if (running.bytes == 0) {
      running_.erase(connection);
    }
  }

  /// No call may begin on the connection afterwards.
  void close(ConnectionId connection) {
    const auto found = running_.find(connection);
    if (found == running_.end() || found->second.is_closed) {
      return;
    }
    found->second.is_closed = true;
    if (found->second.bytes > 0) {
      by_host_[found->second.host] += found->second.bytes;
    } else {
      running_.erase(found);
    }
  }

  std::size_t bytes_of(const Address& peer) const {
    const auto found = by_host_.find(peer.with_port(0));
    return found == by_host_.end() ? 0 : found->second;
  }

 private:
  struct Running {
    Address host;
    std::size_t bytes = 0;
    bool is_closed = false;
  };

  std::unordered_map<ConnectionId, Running> running_;
  std::map<Address, std::size_t> by_host_;
};

}  // namespace rpcrdma::rpc
