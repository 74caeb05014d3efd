#include "lib/rpc/drc/drc_record.hpp"

#include <netinet/in.h>

#include <cstring>

#include "rpcrdma/xdr.hpp"

namespace rpcrdma::rpc {
namespace {

constexpr std::uint32_t kRecordVersion = 1;
constexpr std::uint32_t kNoPosition = ~0U;

void put_host(XdrWriter& writer, const Address& host) {
  sockaddr_storage storage{};
  host.to_sockaddr(storage);
  sockaddr_in6 ipv6{};
  std::memcpy(&ipv6, &storage, sizeof ipv6);
  writer.put_opaque(std::as_bytes(host.octets()));
  writer.put_u32(host.family() == AddressFamily::ipv6 ? ipv6.sin6_scope_id : 0);
}

Address get_host(XdrReader& reader) {
  const std::span<const std::byte> octets = reader.get_opaque(sizeof(in6_addr));
  sockaddr_in6 ipv6{.sin6_family = AF_INET6, .sin6_scope_id = reader.get_u32()};
  if (octets.size() == sizeof(in6_addr)) {
    std::memcpy(&ipv6.sin6_addr, octets.data(), octets.size());
    return *Address::from_sockaddr(reinterpret_cast<const sockaddr&>(ipv6));
  }
  if (octets.size() == sizeof(in_addr)) {
    sockaddr_in ipv4{.sin_family = AF_INET};
    std::memcpy(&ipv4.sin_addr, octets.data(), octets.size());
    return *Address::from_sockaddr(reinterpret_cast<const sockaddr&>(ipv4));
  }
  reader.fail();
  return {};
}

Message get_cached_reply(XdrReader& reader) {
  Message reply{.stream = Buffer::copy_of(reader.get_opaque(kMaxMessageSize))};
  for (std::uint32_t left = reader.get_u32(); left > 0 && reader.ok(); --left) {
    const std::uint32_t position = reader.get_u32();
    if (position != kNoPosition && position > reply.stream.size()) {
      reader.fail();
    }
    reply.bulk.push_back(
        {position == kNoPosition ? std::nullopt : std::optional<std::size_t>(position),
         Buffer::copy_of(reader.get_opaque(kMaxMessageSize))});
  }
  return reply;
}

}  // namespace

Buffer encode_record(const DrcRecord& record) {
  const DrcKey& key = record.key;
  XdrWriter writer;
  writer.put_u32(kRecordVersion);
  writer.put_u64(record.sequence);
  writer.put_u64(
      static_cast<std::uint64_t>(std::chrono::nanoseconds(record.made.time_since_epoch()).count()));
  writer.put_u64(record.connection);
  for (const std::uint32_t word :
       {key.xid, key.program, key.version, key.procedure, static_cast<std::uint32_t>(key.size)}) {
    writer.put_u32(word);
  }
  writer.put_u64(key.digest);
  put_host(writer, key.host);
  writer.put_opaque(record.reply.stream.bytes());
  writer.put_u32(static_cast<std::uint32_t>(record.reply.bulk.size()));
  for (const BulkItem& item : record.reply.bulk) {
    writer.put_u32(static_cast<std::uint32_t>(item.position.value_or(kNoPosition)));
    writer.put_opaque(item.data.bytes());
  }
  const std::size_t checked_size = writer.size();
  writer.put_u64(0);
  Buffer bytes = writer.finish().stream;
  const std::uint64_t checksum = htobe64(crc64_of(bytes.bytes().first(checked_size)));
  std::memcpy(bytes.data() + checked_size, &checksum, sizeof checksum);
  return bytes;
}

std::optional<DrcRecord> decode_record(std::span<const std::byte> bytes) {
  XdrReader reader(bytes);
  if (reader.get_u32() != kRecordVersion) {
    return std::nullopt;
  }
  DrcRecord record{.sequence = reader.get_u64(),
                   .made = TimePoint(std::chrono::nanoseconds(reader.get_u64())),
                   .connection = reader.get_u64(),
                   .key = {.xid = reader.get_u32(),
                           .program = reader.get_u32(),
                           .version = reader.get_u32(),
                           .procedure = reader.get_u32(),
                           .size = reader.get_u32(),
                           .digest = reader.get_u64(),
                           .host = get_host(reader)},
                   .reply = get_cached_reply(reader)};
  const std::uint64_t checksum = crc64_of(bytes.first(reader.offset()));
  if (reader.get_u64() != checksum || !reader.ok()) {
    return std::nullopt;
  }
  return record;
}

}  // namespace rpcrdma::rpc
