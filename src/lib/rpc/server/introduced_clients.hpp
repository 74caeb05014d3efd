#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "lib/rpc/introduction.hpp"

namespace rpcrdma::rpc {

struct Caller;

/// The open connections of the clients that have introduced themselves, on all of a server's
/// loops. Any thread may call it.
class IntroducedClients {
 public:
  /// Enters the connection, and returns the client's others that it has abandoned, in order of id.
  std::vector<std::shared_ptr<Caller>> introduce(const Address& alias, ConnectionId id,
                                                 const std::shared_ptr<Caller>& caller,
                                                 const introduction::Arguments& theirs) {
    const std::scoped_lock lock(mutex_);
    auto& connections = by_alias_[alias];
    connections[id] = {theirs.connection, caller};
    std::vector<std::shared_ptr<Caller>> abandoned;
    for (const auto& [other_id, other] : connections) {
      if (other_id != id && theirs.live.has_abandoned(other.id_at_client)) {
        abandoned.push_back(other.caller);
      }
    }
    return abandoned;
  }

  /// Call it only once no further call can come from the connection under that alias.
  void remove(const Address& alias, ConnectionId id) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_alias_.find(alias);
    if (found->second.erase(id); found->second.empty()) {
      by_alias_.erase(found);
    }
  }

 private:
  struct Member {
    ConnectionId id_at_client = 0;
    std::shared_ptr<Caller> caller;
  };

  std::mutex mutex_;
  std::map<Address, std::map<ConnectionId, Member>> by_alias_;
};

}  // namespace rpcrdma::rpc
