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
/// An InstanceId that differs from that of an open path is another server's. With no path open it
/// is taken for a restarted server's, unless it comes from an address where another server was seen
/// before.
///
/// Only our own servers give an InstanceId, so this is the first of three checks, each with
/// evidence that the others lack. NFS adds two through ClientOptions::vet_connection: version 4
/// compares what EXCHANGE_ID says, which any server gives, and both versions compare the rights
/// that the export gives on each path.
class KnownServer {
 public:
  /// `has_conflict` says that an open path has another InstanceId.
  bool admits(const ConnectionIdentity& identity, bool has_conflict) {
    const Location location{identity.transport, identity.peer};
    if (has_conflict) {
      // At an address where our server was seen, the open path's id may be the one that is out of
      // date.
      if (!has(ours_, location)) {
        add(others_, location);
      }
      return false;
    }
    return !has(others_, location) || identity.server == instance_id_;
  }

  /// The path has passed every check.
  void adopt(const ConnectionIdentity& identity) {
    const Location location{identity.transport, identity.peer};
    instance_id_ = identity.server;
    std::erase(others_, location);
    add(ours_, location);
  }

  void forget_others() { others_.clear(); }

 private:
  using Location = std::pair<Transport, Address>;
  using Locations = std::deque<Location>;  ///< Oldest first.

  static constexpr std::size_t kMaxLocations = 256;

  static bool has(const Locations& list, const Location& location) {
    return std::ranges::count(list, location) > 0;
  }

  static void add(Locations& list, const Location& location) {
    if (!has(list, location)) {
      list.push_back(location);
    }
    if (list.size() > kMaxLocations) {
      list.pop_front();
    }
  }

  std::optional<introduction::InstanceId> instance_id_;
  Locations ours_;
  Locations others_;
};

}  // namespace rpcrdma::rpc
