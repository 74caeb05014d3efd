#pragma once

// A private RPC program, by which a client with several paths and one of our servers tell each
// other who they are. It is the first call on each such connection.
//
// A duplicate request cache (DRC) knows a client by its address, which differs from path to path.
// Our DRC knows a client that has introduced itself by its InstanceId instead, so a call may be
// retransmitted on any path. Other servers answer PROG_UNAVAIL, and with them a non-idempotent call
// is retransmitted only on its own path.
//
// A DRC evicts entries, and a congested path may deliver the first copy of a call after its entry
// is gone. So the client also says which connections it has abandoned, and the server closes those
// before it answers. The client repeats the introduction on its other connections whenever it loses
// one.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "rpcrdma/address.hpp"
#include "rpcrdma/message.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma::rpc::introduction {

inline constexpr std::uint32_t kProgram = 0x2072'6470;
inline constexpr std::uint32_t kVersion = 1;

/// Its argument is an Arguments, and its result the server's InstanceId.
inline constexpr std::uint32_t kProcedure = 1;

/// Random, and new with each client or server.
struct InstanceId {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  bool operator==(const InstanceId&) const = default;
};

/// Which of a client's connections are live, by the ids that the client gives them.
struct LiveConnections {
  static constexpr std::size_t kMaxKept = 64;

  bool has_abandoned(ConnectionId id) const {
    return id <= newest && std::ranges::count(kept, id) == 0;
  }

  /// Afterwards, every connection that either set had abandoned counts as abandoned.
  void add(const LiveConnections& other) {
    const LiveConnections earlier = *this;
    if (other.newest > newest) {
      *this = other;
    }
    std::erase_if(kept, [&](ConnectionId id) {
      return earlier.has_abandoned(id) || other.has_abandoned(id);
    });
  }

  ConnectionId newest = 0;
  std::vector<ConnectionId> kept;  ///< Open, or being opened.
};

struct Arguments {
  InstanceId client;
  ConnectionId connection = 0;  ///< The connection that carries this call.
  LiveConnections live;
};

Message encode(InstanceId instance_id);
Message encode(const Arguments& arguments);
std::optional<InstanceId> decode_instance_id(const Message& message);
std::optional<Arguments> decode_arguments(const Message& message);

/// What stands for the client's address in a DRC key. It is a multicast address, so that no choice
/// of id can pose as a client that has not introduced itself.
Address alias_of(InstanceId instance_id);

}  // namespace rpcrdma::rpc::introduction
