#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "rpcrdma/address.hpp"
#include "rpcrdma/scheduler.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma {

/// Names a connection in logs and status. No two in one client or server share an id.
using ConnectionId = std::uint64_t;

enum class ConnectionState : std::uint8_t {
  idle,        ///< Closed because nothing needs it; the next call opens it.
  connecting,  ///< Wanted and not open. Another attempt is running or scheduled.
  connected,
};

std::string_view to_string(ConnectionState state) noexcept;

/// One of the shortages that make work queue, such as `credit` or `buffer`.
struct WaitStatus {
  std::string name;
  std::size_t waiting = 0;  ///< Now.
  std::uint64_t total = 0;  ///< Since the connection opened.
};

struct ConnectionStatus {
  ConnectionId id = 0;
  ConnectionState state = ConnectionState::idle;
  Transport transport = Transport::rdma;
  Address peer;
  Address local;

  // What was negotiated. On `tcp`, only `slots` applies.
  std::string device;
  std::string memreg;
  std::uint32_t slots = 0;        ///< Calls that may be in flight now.
  std::uint32_t read_depth = 0;   ///< RDMA Reads that the server may have in flight.
  std::uint32_t inline_size = 0;  ///< The largest message that this end sends without chunks.

  std::size_t in_flight = 0;
  std::vector<WaitStatus> waits;

  // A client's connections only.
  std::uint64_t reconnects = 0;
  std::string last_error;
  std::optional<Duration> outage;        ///< How long it has been wanted and not open.
  std::optional<Duration> next_attempt;  ///< Time until the next attempt starts.
};

/// Memory registered with RDMA devices, or standing in for that on `softrdma`.
struct MemoryStatus {
  std::size_t registered = 0;
  std::size_t in_use = 0;  ///< The part of it that calls hold.
};

struct ClientStatus {
  std::vector<ConnectionStatus> connections;
  std::size_t waiting = 0;  ///< Calls that have not ended, sent or not.
  std::uint64_t calls = 0;
  std::uint64_t replayed = 0;
  MemoryStatus memory;
};

struct ListenerStatus {
  Url url;  ///< With the real port, if 0 was asked for.
  bool listening = false;
  std::string problem;  ///< Why not. The server keeps trying.
};

struct ServerStatus {
  std::vector<ListenerStatus> listeners;
  std::vector<ConnectionStatus> connections;
  std::uint64_t calls = 0;
  std::uint64_t duplicates = 0;  ///< Calls that the reply cache kept from running again.
  MemoryStatus memory;
};

}  // namespace rpcrdma
