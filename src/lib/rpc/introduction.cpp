#include "lib/rpc/introduction.hpp"

#include <netinet/in.h>

#include <cstring>

#include "rpcrdma/xdr.hpp"

namespace rpcrdma::rpc::introduction {

Message encode(InstanceId instance_id) {
  XdrWriter writer;
  writer.put_u64(instance_id.high);
  writer.put_u64(instance_id.low);
  return writer.finish();
}

Message encode(const Arguments& arguments) {
  XdrWriter writer;
  for (const std::uint64_t word :
       {arguments.client.high, arguments.client.low, arguments.connection, arguments.live.newest}) {
    writer.put_u64(word);
  }
  writer.put_u32(static_cast<std::uint32_t>(arguments.live.kept.size()));
  for (const ConnectionId id : arguments.live.kept) {
    writer.put_u64(id);
  }
  return writer.finish();
}

std::optional<Arguments> decode_arguments(const Message& message) {
  XdrReader reader(message);
  Arguments arguments{{reader.get_u64(), reader.get_u64()}, reader.get_u64(), {reader.get_u64()}};
  const std::uint32_t count = reader.get_u32();
  if (count > LiveConnections::kMaxKept) {
    return std::nullopt;
  }
  for (std::uint32_t index = 0; index < count; ++index) {
    arguments.live.kept.push_back(reader.get_u64());
  }
  return reader.ok() ? std::optional(std::move(arguments)) : std::nullopt;
}

std::optional<InstanceId> decode_instance_id(const Message& message) {
  XdrReader reader(message);
  const InstanceId instance_id{reader.get_u64(), reader.get_u64()};
  return reader.ok() ? std::optional(instance_id) : std::nullopt;
}

Address alias_of(InstanceId instance_id) {
  sockaddr_in6 address{.sin6_family = AF_INET6};
  static_assert(sizeof instance_id == sizeof address.sin6_addr);
  std::memcpy(&address.sin6_addr, &instance_id, sizeof instance_id);
  address.sin6_addr.s6_addr[0] = 0xff;
  return *Address::from_sockaddr(reinterpret_cast<const sockaddr&>(address));
}

}  // namespace rpcrdma::rpc::introduction
