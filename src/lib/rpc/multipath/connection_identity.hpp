#pragma once

#include <optional>

#include "lib/rpc/introduction.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma::rpc {

/// What a server's reply cache can tell about a connection.
struct Route {
  /// Whether the copy of a call that went by `earlier` is harmless when the call comes this way.
  bool is_safe_after(const Route& earlier) const {
    if (server && earlier.server) {
      // It is the same server or, as when a single path reconnects, its successor.
      return told.has_given_up(earlier.connection);
    }
    // Linux's server keys its cache by the client's address and by the transport.
    return !server && !earlier.server && has_same_end(earlier) &&
           local.with_port(0) == earlier.local.with_port(0);
  }

  bool has_same_end(const Route& other) const {
    return transport == other.transport && peer == other.peer;
  }

  ConnectionId connection = 0;
  Transport transport = Transport::rdma;
  Address peer;
  Address local;
  std::optional<introduction::Token> server;  ///< If it answered our introduction.
  introduction::Roll told;                    ///< In the latest one that it answered.
};

}  // namespace rpcrdma::rpc
