#pragma once

#include <optional>

#include "lib/rpc/introduction.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma::rpc {

/// What a server's duplicate request cache (DRC) can tell about a connection.
struct ConnectionIdentity {
  /// Whether a non-idempotent call that was sent on `earlier` may be retransmitted on this
  /// connection without running twice.
  bool is_safe_after(const ConnectionIdentity& earlier) const {
    if (server && earlier.server) {
      // It is the same server or, as when a single path reconnects, its successor.
      return reported.has_abandoned(earlier.connection);
    }
    // Linux's server keys its DRC by the client's address and by the transport.
    return !server && !earlier.server && has_same_end(earlier) &&
           local.with_port(0) == earlier.local.with_port(0);
  }

  bool has_same_end(const ConnectionIdentity& other) const {
    return transport == other.transport && peer == other.peer;
  }

  ConnectionId connection = 0;
  Transport transport = Transport::rdma;
  Address peer;
  Address local;
  std::optional<introduction::InstanceId> server;  ///< Set if the server answered our introduction.
  introduction::LiveConnections reported;  ///< As of the latest introduction that it answered.
};

}  // namespace rpcrdma::rpc
