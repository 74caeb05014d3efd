#pragma once

#include <optional>

#include "rpc/introduction.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma::rpc {

/// What a server's reply cache can tell about a connection.
struct Route {
  /// Whether a copy of a call that went by `earlier` is known for one when it comes this way.
  bool is_known_with(const Route& earlier) const {
    if (server && earlier.server) {
      // What answers at the same address is the same server or its successor, just as it is when a
      // single path reconnects.
      return server == earlier.server || has_same_peer_host(earlier);
    }
    // Linux's server keys its cache by the client's address and by the transport.
    return !server && !earlier.server && transport == earlier.transport && peer == earlier.peer &&
           local.with_port(0) == earlier.local.with_port(0);
  }

  bool leads_elsewhere_than(const Route& other) const {
    return server != other.server && !has_same_peer_host(other);
  }

  bool has_same_peer_host(const Route& other) const {
    return peer.with_port(0) == other.peer.with_port(0);
  }

  Transport transport = Transport::rdma;
  Address peer;
  Address local;
  std::optional<introduction::Token> server;  ///< If it answered our introduction.
};

}  // namespace rpcrdma::rpc
