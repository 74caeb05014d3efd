#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <optional>
#include <utility>

#include "lib/rpc/multipath/connection_identity.hpp"

namespace rpcrdma::rpc {

/// Keeps all the paths of a client on one server, and on its successors.
///
/// A token that differs from that of an open path is another server's. With no path open it is
/// taken for a successor's, unless it comes from where another server was seen before.
///
/// Only our own servers give a token, so this is the first of three checks, each with evidence
/// that the others lack. NFS adds two through ClientOptions::vet_connection: version 4 compares
/// what EXCHANGE_ID says, which any server gives, and both versions compare the rights that the
/// export gives on each path.
class KnownServer {
 public:
  /// `has_rival`: an open path has another token.
  bool admits(const Route& route, bool has_rival) {
    const Endpoint endpoint{route.transport, route.peer};
    if (has_rival) {
      // At one of our own addresses it may be the rival that is out of date.
      if (!has(ours_, endpoint)) {
        add(others_, endpoint);
      }
      return false;
    }
    return !has(others_, endpoint) || route.server == token_;
  }

  /// The path has passed every check.
  void adopt(const Route& route) {
    const Endpoint endpoint{route.transport, route.peer};
    token_ = route.server;
    std::erase(others_, endpoint);
    add(ours_, endpoint);
  }

  void forget_others() { others_.clear(); }

 private:
  using Endpoint = std::pair<Transport, Address>;
  using Endpoints = std::deque<Endpoint>;  ///< Oldest first.

  static constexpr std::size_t kMaxEndpoints = 256;

  static bool has(const Endpoints& list, const Endpoint& endpoint) {
    return std::ranges::count(list, endpoint) > 0;
  }

  static void add(Endpoints& list, const Endpoint& endpoint) {
    if (!has(list, endpoint)) {
      list.push_back(endpoint);
    }
    if (list.size() > kMaxEndpoints) {
      list.pop_front();
    }
  }

  std::optional<introduction::Token> token_;
  Endpoints ours_;
  Endpoints others_;
};

}  // namespace rpcrdma::rpc
