#pragma once

#include <cstddef>
#include <map>
#include <optional>

#include "lib/base/fault.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma::rpc {

/// Decides which connections a server keeps. When the server is full, a new connection replaces one
/// that has never made a call, or else the least recently used connection of the address that has
/// the most.
class Admission {
 public:
  struct Limits {
    std::size_t in_all = 0;
    std::size_t per_address = 0;
  };

  struct Closure {
    ConnectionId connection = 0;
    Fault fault;
  };

  struct Activity {
    TimePoint latest;  ///< When the connection last made a call, or else when it came.
    bool has_called = false;
  };

  explicit Admission(Limits limits) : limits_(limits) {}

  /// Adds the connection, and says which must go for it: none, another, or itself.
  /// `transport_is_full` says that only closing a connection of the same transport would help.
  std::optional<Closure> add(ConnectionId id, Transport transport, const Address& peer,
                             bool transport_is_full, TimePoint now);

  /// The connection keeps this up to date, until it is removed.
  Activity& activity_of(ConnectionId id) { return members_.at(id).activity; }
  void remove(ConnectionId id);

 private:
  using Counts = std::map<Address, std::size_t>;

  struct Member {
    Transport transport = Transport::rdma;
    Counts::iterator host;
    Activity activity;
  };

  template <typename Predicate>
  std::optional<Closure> displace(const Member& newcomer, Predicate is_eligible) const;

  Limits limits_;
  Counts counts_;
  std::map<ConnectionId, Member> members_;
};

}  // namespace rpcrdma::rpc
