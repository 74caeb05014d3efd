#include "lib/rpc/drc/drc.hpp"

#include <arpa/inet.h>
#include <isa-l/crc64.h>

#include <array>
#include <cstring>

namespace rpcrdma::rpc {
namespace {

/// Enough for any NFS call's handles and names, and for the start of a WRITE's data.
constexpr std::size_t kDigestedSize = 1024;

Message copy_of(const Message& message) {
  Message copy{.stream = Buffer::copy_of(message.stream.bytes())};
  for (const BulkItem& item : message.bulk) {
    copy.bulk.push_back({item.position, Buffer::copy_of(item.data.bytes())});
  }
  return copy;
}

}  // namespace

std::uint64_t crc64_of(std::span<const std::byte> bytes) {
  return ::crc64_ecma_refl(0, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

DrcKey DrcKey::of(const Address& peer, const DecodedCall& call) {
  const std::array<std::uint32_t, 2> ids{call.credentials ? htonl(call.credentials->uid) : ~0U,
                                         call.credentials ? htonl(call.credentials->gid) : ~0U};
  std::array<std::byte, sizeof ids + kDigestedSize> sample;
  std::memcpy(sample.data(), ids.data(), sizeof ids);
  const std::size_t length =
      sizeof ids + call.arguments.copy_to(std::span(sample).subspan(sizeof ids));
  return {.xid = call.xid,
          .program = call.program,
          .version = call.version,
          .procedure = call.procedure,
          .size = call.arguments.size(),
          .digest = crc64_of(std::span(sample).first(length)),
          .host = peer.with_port(0)};
}

Drc::Index Drc::allocate_index() {
  if (free_indexes_.empty()) {
    return next_index_++;
  }
  const Index index = free_indexes_.back();
  free_indexes_.pop_back();
  return index;
}

void Drc::insert(const DrcKey& key, const Message& reply, ConnectionId connection, TimePoint now,
                 Index index) {
  insert_owned(key, copy_of(reply), connection, now, index);
}

std::optional<Message> Drc::lookup(const DrcKey& key, ConnectionId connection, TimePoint now) {
  const auto found = entries_.find(key);
  if (found == entries_.end() || now - found->second.made >= limits_.lifetime) {
    return std::nullopt;
  }
  Entry entry = extract(found);
  insert_owned(key, entry.reply.share(), connection, now, entry.index);
  return std::move(entry.reply);
}

void Drc::insert_owned(const DrcKey& key, Message reply, ConnectionId connection, TimePoint made,
                       Index index) {
  auto place = entries_.lower_bound(key);
  if (place != entries_.end() && place->first == key) {
    free_index(extract(place++).index);
  }
  bytes_ += reply.size();
  const auto entry =
      entries_.emplace_hint(place, key, Entry{std::move(reply), made, connection, index});
  Order& own = by_connection_[connection];
  entry->second.overall = overall_.insert(overall_.end(), &entry->first);
  entry->second.in_connection = own.insert(own.end(), &entry->first);
  if (own.size() > limits_.safe_per_connection) {
    over_safe_share_.insert(connection);
  }
  if (own.size() > limits_.most_per_connection) {
    evict(*own.front());
  }
  while (entries_.size() > limits_.entries || bytes_ > limits_.bytes) {
    const Order& victims =
        over_safe_share_.empty() ? overall_ : by_connection_.at(*over_safe_share_.begin());
    evict(*victims.front());
  }
}

Drc::Entry Drc::extract(Entries::iterator found) {
  auto node = entries_.extract(found);
  Entry& entry = node.mapped();
  Order& own = by_connection_.at(entry.connection);
  own.erase(entry.in_connection);
  overall_.erase(entry.overall);
  if (own.size() <= limits_.safe_per_connection) {
    over_safe_share_.erase(entry.connection);
  }
  if (own.empty()) {
    by_connection_.erase(entry.connection);
  }
  bytes_ -= entry.reply.size();
  return std::move(entry);
}

}  // namespace rpcrdma::rpc
