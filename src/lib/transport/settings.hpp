#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "lib/fabric/connection.hpp"
#include "rpcrdma/log.hpp"
#include "rpcrdma/memory.hpp"

namespace rpcrdma::transport {

/// Limits that users do not set. Tests shrink them, to reach every shortage with little data.
struct Tuning {
  /// The inline threshold that we offer, and so the size of receive buffers. Linux's server sends
  /// up to 4096 whatever we offer.
  std::uint32_t inline_size = 4096;

  /// The most forward credits on RDMA, like Linux's rdma_slot_table_entries.
  std::uint32_t rdma_credits = 64;
  /// The most calls in flight on TCP, like Linux's tcp_slot_table_entries.
  std::uint32_t tcp_slots = 128;
  std::uint32_t reverse_credits = 4;

  /// The forward credits of a new connection. They double with demand, so idle clients are cheap.
  std::uint32_t initial_credits = 8;

  std::uint32_t send_queue_depth = 256;
  std::uint32_t read_depth = 16;
  std::size_t slab_size = std::size_t{1} << 20;

  /// A client that moves none of its data for this long is dropped, and its buffers are freed.
  Duration stall_timeout = std::chrono::seconds(30);

  /// A server's memory for calls on `tcp`, unless its memory budget is larger.
  std::size_t least_tcp_budget = std::size_t{256} << 20;

  /// A server's memory budget is split evenly among the loops that carry a transport, and
  /// only so many do as can each have this much.
  std::size_t least_budget_per_loop = std::size_t{64} << 20;

  /// One address may have a quarter of a server's connections, or this many if that is more:
  /// enough for 64 mounts with `nconnect=16`.
  std::size_t least_connections_per_address = 1024;

  /// What one address's calls may hold after their connections have closed.
  std::size_t orphan_bytes_per_address = std::size_t{512} << 20;
};

struct Settings {
  fabric::PathOptions path;
  MemoryRegistration memory_registration = MemoryRegistration::automatic;
  bool test_device = false;  ///< Self-test a registration mode first. softrdma needs no test.
  std::optional<bool> remote_invalidation;  ///< As in ServerOptions.
  std::size_t memory_budget = 0;
  std::size_t lock_limit_shares = 1;  ///< How many factories split the locked-memory limit.
  std::shared_ptr<Logger> logger;
  Tuning tuning;
};

}  // namespace rpcrdma::transport
