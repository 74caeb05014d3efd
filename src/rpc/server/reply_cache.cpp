#include "rpc/server/reply_cache.hpp"

#include <array>
#include <cstring>
#include <functional>
#include <string_view>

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

CallKey CallKey::of(const Address& peer, const DecodedCall& call) {
  const std::array<std::uint32_t, 2> ids{call.credentials ? call.credentials->uid : ~0U,
                                         call.credentials ? call.credentials->gid : ~0U};
  std::array<std::byte, sizeof ids + kDigestedSize> sample;
  std::memcpy(sample.data(), ids.data(), sizeof ids);
  const std::size_t length =
      sizeof ids + call.arguments.copy_to(std::span(sample).subspan(sizeof ids));
  return {.xid = call.xid,
          .program = call.program,
          .version = call.version,
          .procedure = call.procedure,
          .size = call.arguments.size(),
          .digest = std::hash<std::string_view>()({reinterpret_cast<char*>(sample.data()), length}),
          .host = peer.with_port(0)};
}

void ReplyCache::remember(const CallKey& key, const Message& reply, ConnectionId connection,
                          TimePoint now) {
  if (entries_.contains(key)) {
    erase(key);
  }
  insert(key, copy_of(reply), connection, now);
}

std::optional<Message> ReplyCache::recall(const CallKey& key, ConnectionId connection,
                                          TimePoint now) {
  const auto found = entries_.find(key);
  if (found == entries_.end() || now - found->second.made >= limits_.lifetime) {
    return std::nullopt;
  }
  Message reply = erase(key);
  insert(key, reply.share(), connection, now);
  return reply;
}

void ReplyCache::insert(const CallKey& key, Message reply, ConnectionId connection, TimePoint now) {
  bytes_ += reply.size();
  const auto entry = entries_.emplace(key, Entry{std::move(reply), now, connection}).first;
  Order& own = by_connection_[connection];
  entry->second.overall = overall_.insert(overall_.end(), &entry->first);
  entry->second.in_connection = own.insert(own.end(), &entry->first);
  if (own.size() > limits_.safe_per_connection) {
    over_safe_share_.insert(connection);
  }
  if (own.size() > limits_.most_per_connection) {
    erase(*own.front());
  }
  while (entries_.size() > limits_.entries || bytes_ > limits_.bytes) {
    const Order& victims =
        over_safe_share_.empty() ? overall_ : by_connection_.at(*over_safe_share_.begin());
    erase(*victims.front());
  }
}

Message ReplyCache::erase(const CallKey& key) {
  auto node = entries_.extract(key);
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
  return std::move(entry.reply);
}

}  // namespace rpcrdma::rpc
