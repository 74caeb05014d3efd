#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "lib/base/fault.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/status.hpp"
#include "support/cache_line.hpp"

namespace rpcrdma::rpc {

/// Decides which connections a server keeps, over all its loops. When the server is full, a new
/// connection replaces one that has never made a call, or else the least recently used connection
/// of the address that has the most. Any thread may call it.
class Admission {
 public:
  struct Limits {
    std::size_t in_all = 0;
    std::size_t per_address = 0;
  };

  struct Closure {
    ConnectionId connection = 0;
    std::size_t loop = 0;
    Fault fault;
  };

  /// The connection keeps this up to date, with relaxed stores.
  struct alignas(kCacheLineSize) Activity {
    std::atomic<TimePoint> latest;  ///< When the connection last made a call, or else when it came.
    std::atomic<bool> has_called = false;
  };

  struct Decision {
    ConnectionId id = 0;
    std::shared_ptr<Activity> activity;

    /// The connection that must go, which may be the new one. It no longer counts.
    std::optional<Closure> closure;
  };

  explicit Admission(Limits limits) : limits_(limits) {}

  /// `transport_is_full` says that only closing a connection of the same transport, on the same
  /// loop, would help.
  Decision add(std::size_t loop, Transport transport, const Address& peer, bool transport_is_full,
               TimePoint now);

  /// Does nothing for a connection that no longer counts.
  void remove(ConnectionId id);

  std::optional<std::size_t> loop_of(ConnectionId id);

 private:
  using Counts = std::map<Address, std::size_t>;

  struct Member {
    std::size_t loop = 0;
    Transport transport = Transport::rdma;
    Counts::iterator host;
    std::shared_ptr<Activity> activity;
  };

  std::optional<Closure> make_room(ConnectionId id, bool transport_is_full) const;
  template <typename Predicate>
  std::optional<Closure> displace(const Member& newcomer, Predicate is_eligible) const;
  void forget(ConnectionId id);

  const Limits limits_;
  std::mutex mutex_;
  ConnectionId last_id_ = 0;
  Counts counts_;
  std::map<ConnectionId, Member> members_;
};

}  // namespace rpcrdma::rpc
