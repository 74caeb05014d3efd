#include "rpc/introduction.hpp"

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

std::optional<Token> decode(const Message& message) {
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
