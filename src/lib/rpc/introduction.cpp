#include "lib/rpc/introduction.hpp"

#include <netinet/in.h>

#include <cstring>

#include "rpcrdma/xdr.hpp"

namespace rpcrdma::rpc::introduction {

Message encode(Token token) {
  XdrWriter writer;
  writer.put_u64(token.high);
  writer.put_u64(token.low);
  return writer.finish();
}

Message encode(const Greeting& greeting) {
  XdrWriter writer;
  for (const std::uint64_t word :
       {greeting.client.high, greeting.client.low, greeting.connection, greeting.roll.newest}) {
    writer.put_u64(word);
  }
  writer.put_u32(static_cast<std::uint32_t>(greeting.roll.kept.size()));
  for (const ConnectionId id : greeting.roll.kept) {
    writer.put_u64(id);
  }
  return writer.finish();
}

std::optional<Greeting> decode_greeting(const Message& message) {
  XdrReader reader(message);
  Greeting greeting{{reader.get_u64(), reader.get_u64()}, reader.get_u64(), {reader.get_u64()}};
  const std::uint32_t count = reader.get_u32();
  if (count > Roll::kMaxKept) {
    return std::nullopt;
  }
  for (std::uint32_t index = 0; index < count; ++index) {
    greeting.roll.kept.push_back(reader.get_u64());
  }
  return reader.ok() ? std::optional(std::move(greeting)) : std::nullopt;
}

std::optional<Token> decode_token(const Message& message) {
  XdrReader reader(message);
  const Token token{reader.get_u64(), reader.get_u64()};
  return reader.ok() ? std::optional(token) : std::nullopt;
}

Address alias_of(Token token) {
  sockaddr_in6 address{.sin6_family = AF_INET6};
  static_assert(sizeof token == sizeof address.sin6_addr);
  std::memcpy(&address.sin6_addr, &token, sizeof token);
  address.sin6_addr.s6_addr[0] = 0xff;
  return *Address::from_sockaddr(reinterpret_cast<const sockaddr&>(address));
}

}  // namespace rpcrdma::rpc::introduction
