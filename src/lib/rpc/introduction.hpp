#pragma once

// A private RPC program, by which a client with several paths and one of our servers tell each
// other who they are. It is the first call on each such connection.
//
// A reply cache knows a client by its address, which differs from path to path. Ours knows a client
// that has introduced itself by its token instead, so a call may be sent again on any path. Other
// servers answer PROG_UNAVAIL, and there a call in doubt keeps to its path.
//
// A cache forgets, and a jammed path may deliver the first copy of a call after that. So the client
// also says which connections it has given up, and the server closes those before it answers. The
// client repeats the call on its other connections whenever it loses one.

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

/// Its argument is a Greeting, and its result the server's Token.
inline constexpr std::uint32_t kProcedure = 1;

/// Random, and new with each client or server.
struct Token {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  bool operator==(const Token&) const = default;
};

/// A client's connections, by the ids that it gives them.
struct Roll {
  static constexpr std::size_t kMaxKept = 64;

  bool has_given_up(ConnectionId id) const {
    return id <= newest && std::ranges::count(kept, id) == 0;
  }

  /// Afterwards it has given up whatever either had.
  void add(const Roll& other) {
    const Roll earlier = *this;
    if (other.newest > newest) {
      *this = other;
    }
    std::erase_if(
        kept, [&](ConnectionId id) { return earlier.has_given_up(id) || other.has_given_up(id); });
  }

  ConnectionId newest = 0;
  std::vector<ConnectionId> kept;  ///< Open, or being opened.
};

struct Greeting {
  Token client;
  ConnectionId connection = 0;  ///< The one that carries it.
  Roll roll;
};

Message encode(Token token);
Message encode(const Greeting& greeting);
std::optional<Token> decode_token(const Message& message);
std::optional<Greeting> decode_greeting(const Message& message);

/// What stands for the client's address in the reply cache. It is a multicast address, so that no
/// choice of token can pose as a client that has not introduced itself.
Address alias_of(Token token);

}  // namespace rpcrdma::rpc::introduction
