#pragma once

// src/lib/base is the bottom layer of the library: buffers, XDR, addresses, the event loop, the
// resolver and Fault. Each type says which threads may use it. The layer calls only src/support and
// the system.
//
// The library has two error types. The public Error tells a caller why an operation failed. Fault,
// which is internal, tells why a connection closed or could not be made.

#include <cstdint>
#include <string>
#include <string_view>

namespace rpcrdma {

/// Why a connection closed or could not be made. The names are the log's `reason` words, which
/// users rely on: add to them, and never rename one.
enum class Reason : std::uint8_t {
  idle,             ///< We closed it because nothing used it.
  shutdown,         ///< We closed it because we are stopping.
  requested,        ///< Someone asked for a fresh connection.
  peer_closed,      ///< An orderly close by the peer, or any RDMA disconnect.
  peer_reset,       ///< The peer aborted the socket, or no longer knows it.
  timeout,          ///< The path is silent, or a connect step passed its deadline.
  reply_timeout,    ///< The path works, but a call went unanswered for too long.
  stalled,          ///< The peer stopped taking or giving the data of its calls.
  refused,          ///< Nothing listens there.
  rejected,         ///< Something listens there, and turned us down.
  no_route,         ///< The address cannot be reached from here.
  name_lookup,      ///< The host name did not resolve.
  no_device,        ///< No RDMA device serves the route or address.
  no_address,       ///< The local address does not exist.
  port_in_use,      ///< Another listener has the port.
  device_error,     ///< A failed completion or verb, or an asynchronous device event.
  device_removed,   ///< The RDMA device went away.
  address_changed,  ///< The local address moved to another device or port.
  protocol_error,   ///< One side broke the wire protocol, as either side reports.
  registration,     ///< The registration mode does not work on this device.
  local_error,      ///< This machine refused a resource: descriptors, locked memory, a port.
};

std::string_view to_string(Reason reason) noexcept;

struct Fault {
  Reason reason = Reason::local_error;
  int number = 0;      ///< An errno value, positive. The log shows it negated, as the kernel does.
  std::string detail;  ///< A clause for people, such as "no answer for 4.0 s".
};

}  // namespace rpcrdma
