#pragma once

// The replies to calls that must run once, kept for when their callers ask again.
//
// A reply that its caller never saw is always among the last few on its connection, since that
// connection has stopped moving. So the cache keeps the newest replies of each connection, and busy
// connections cannot push out those of one that is cut off.

#include <compare>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <set>
#include <span>
#include <vector>

#include "lib/rpc/rpc_message.hpp"
#include "rpcrdma/address.hpp"

namespace rpcrdma::rpc {

/// CRC-64/XZ. What it gives is stored, so it must never change.
std::uint64_t crc64_of(std::span<const std::byte> bytes);

/// What a call has in common with its own retries, and with no other call. A retry may come from
/// another port, on another transport and in other chunks, so none of those is in it.
struct CallKey {
  static CallKey of(const Address& peer, const DecodedCall& call);

  Xid xid = 0;
  std::uint32_t program = 0;
  std::uint32_t version = 0;
  std::uint32_t procedure = 0;
  std::size_t size = 0;
  std::uint64_t digest = 0;  ///< Of the caller's ids and the start of the arguments.
  Address host;

  auto operator<=>(const CallKey&) const = default;
};

class ReplyCache {
 public:
  struct Limits {
    std::size_t entries = 65536;
    std::size_t bytes = std::size_t{32} << 20;
    std::size_t most_per_connection = 4096;

    /// A connection loses these only once every other is down to as few.
    std::size_t safe_per_connection = 256;

    /// An equal call after this long is more likely a rebooted client's than a retry.
    Duration lifetime = std::chrono::hours(24);
  };

  /// A small number that no other kept reply has, nor any call that is running.
  using Slot = std::size_t;

  explicit ReplyCache(Limits limits) : limits_(limits) {}

  /// The slot is the caller's until it passes it to one of the next three.
  Slot take_slot();
  void give_back(Slot slot) { free_slots_.push_back(slot); }

  /// Keeps a copy, in ordinary memory.
  void remember(const CallKey& key, const Message& reply, ConnectionId connection, TimePoint now,
                Slot slot);

  /// Keeps the reply itself.
  void adopt(const CallKey& key, Message reply, ConnectionId connection, TimePoint made, Slot slot);

  /// The reply, which from now on counts as the newest of `connection`.
  std::optional<Message> recall(const CallKey& key, ConnectionId connection, TimePoint now);

  std::size_t size() const { return entries_.size(); }
  const Limits& limits() const { return limits_; }

 private:
  struct Entry;
  using Entries = std::map<CallKey, Entry>;
  using Order = std::list<const CallKey*>;  ///< Oldest first.

  struct Entry {
    Message reply;
    TimePoint made;
    ConnectionId connection = 0;
    Slot slot = 0;
    Order::iterator overall;
    Order::iterator in_connection;
  };

  /// The entry's slot is then the caller's.
  Entry extract(Entries::iterator found);
  void evict(const CallKey& key) { give_back(extract(entries_.find(key)).slot); }

  Limits limits_;
  Entries entries_;
  std::size_t bytes_ = 0;
  Order overall_;
  std::map<ConnectionId, Order> by_connection_;
  std::set<ConnectionId> over_safe_share_;
  Slot slots_ = 0;
  std::vector<Slot> free_slots_;
};

}  // namespace rpcrdma::rpc
