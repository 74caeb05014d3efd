#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "lib/fabric/connection.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma::rpc {

/// Chooses the loop on which a new connection stays for good. In order, it prefers one that has
/// room, one on the NUMA node of the connection's device, one with the fewest connections from the
/// same address, and one with the fewest at all. Any thread may call it.
class LoopBalancer {
 public:
  /// Counts a connection against its loop for as long as it lives.
  class Assignment {
   public:
    Assignment(LoopBalancer& balancer, std::size_t loop, Transport transport, const Address& host)
        : balancer_(balancer), loop_(loop), transport_(transport), host_(host) {}
    Assignment(const Assignment&) = delete;
    Assignment& operator=(const Assignment&) = delete;
    ~Assignment() { balancer_.release(*this); }

    std::size_t loop() const { return loop_; }

    /// The loop has no room for another such connection until one of its own has gone.
    void note_full() const;

   private:
    friend class LoopBalancer;

    LoopBalancer& balancer_;
    std::size_t loop_;
    Transport transport_;
    Address host_;
  };

  /// One node for each loop, or none for a loop that may run anywhere.
  explicit LoopBalancer(const std::vector<std::optional<int>>& numa_nodes);

  /// Only the first `eligible` loops carry the transport.
  std::unique_ptr<Assignment> assign(Transport transport,
                                     const fabric::DetachedConnection& connection,
                                     std::size_t eligible);

 private:
  struct TransportLoad {
    std::size_t connections = 0;
    bool is_full = false;
  };

  struct Load {
    std::optional<int> numa_node;
    std::size_t connections = 0;
    std::map<Transport, TransportLoad> by_transport;
    std::map<Address, std::size_t> by_host;
  };

  void release(const Assignment& assignment);

  std::mutex mutex_;
  std::vector<Load> loads_;
};

}  // namespace rpcrdma::rpc
