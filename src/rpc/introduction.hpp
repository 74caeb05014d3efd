#pragma once

// A private RPC program, by which a client with several paths and one of our servers tell each
// other who they are. It is the first call on each such connection.
//
// A reply cache knows a client by its address, which differs from path to path. Ours knows a client
// that has introduced itself by its token instead, so a call may be sent again on any path. Other
// servers answer PROG_UNAVAIL, and there a call in doubt keeps to its path.

#include <cstdint>
#include <optional>

#include "rpcrdma/address.hpp"
#include "rpcrdma/message.hpp"

namespace rpcrdma::rpc::introduction {

inline constexpr std::uint32_t kProgram = 0x2072'6470;
inline constexpr std::uint32_t kVersion = 1;

/// Its argument is the client's token, and its result the server's.
inline constexpr std::uint32_t kProcedure = 1;

/// Random, and new with each client or server.
struct Token {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  bool operator==(const Token&) const = default;
};

Message encode(Token token);
std::optional<Token> decode(const Message& message);

/// What stands for the client's address in the reply cache. It is a multicast address, so that no
/// choice of token can pose as a client that has not introduced itself.
Address alias_of(Token token);

}  // namespace rpcrdma::rpc::introduction
