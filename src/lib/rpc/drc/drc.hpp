#pragma once

// src/lib/rpc/drc is the duplicate request cache (DRC). It keeps the replies to non-idempotent
// (`run_once`) calls, so that a retransmission gets the first reply and does not run again. The
// Dispatcher looks calls up and inserts replies, on the loop's thread; only the journal is written
// from other threads. The cache itself does no I/O and reads no clock.
//
// A reply that its caller never saw is always among the last few on its connection, since that
// connection has stopped moving. So the DRC keeps the newest replies of each connection, and busy
// connections cannot evict those of a connection that is cut off.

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

/// What a call has in common with its own retransmissions, and with no other call. A retransmission
/// may come from another port, on another transport and in other chunks, so none of those is in the
/// key.
struct DrcKey {
  static DrcKey of(const Address& peer, const DecodedCall& call);

  Xid xid = 0;
  std::uint32_t program = 0;
  std::uint32_t version = 0;
  std::uint32_t procedure = 0;
  std::size_t size = 0;
  std::uint64_t digest = 0;  ///< Of the caller's ids and the start of the arguments.
  Address host;

  auto operator<=>(const DrcKey&) const = default;
};

/// The duplicate request cache: completed calls only. The Dispatcher tracks those in progress.
class Drc {
 public:
  struct Limits {
    std::size_t entries = 65536;
    std::size_t bytes = std::size_t{32} << 20;
    std::size_t most_per_connection = 4096;

    /// A connection keeps this many entries until every other connection is down to as few.
    std::size_t safe_per_connection = 256;

    /// An equal call after this long is more likely a rebooted client's than a retransmission.
    Duration lifetime = std::chrono::hours(24);
  };

  /// A small number that no other entry has, nor any call in progress. It is the "slot" of
  /// Server::record_replies.
  using Index = std::size_t;

  explicit Drc(Limits limits) : limits_(limits) {}

  /// The caller owns the index until it passes it to free_index(), insert() or insert_owned().
  Index allocate_index();
  void free_index(Index index) { free_indexes_.push_back(index); }

  /// Inserts a copy of the reply, in ordinary memory.
  void insert(const DrcKey& key, const Message& reply, ConnectionId connection, TimePoint now,
              Index index);

  /// Inserts the reply itself, with no copy.
  void insert_owned(const DrcKey& key, Message reply, ConnectionId connection, TimePoint made,
                    Index index);

  /// The DRC lookup. On a hit, the entry becomes the newest of `connection`.
  std::optional<Message> lookup(const DrcKey& key, ConnectionId connection, TimePoint now);

  std::size_t size() const { return entries_.size(); }
  const Limits& limits() const { return limits_; }

 private:
  struct Entry;
  using Entries = std::map<DrcKey, Entry>;
  using Order = std::list<const DrcKey*>;  ///< Oldest first.

  struct Entry {
    Message reply;
    TimePoint made;
    ConnectionId connection = 0;
    Index index = 0;
    Order::iterator overall;
    Order::iterator in_connection;
  };

  /// The caller then owns the entry's index.
  Entry extract(Entries::iterator found);
  void evict(const DrcKey& key) { free_index(extract(entries_.find(key)).index); }

  Limits limits_;
  Entries entries_;
  std::size_t bytes_ = 0;
  Order overall_;
  std::map<ConnectionId, Order> by_connection_;
  std::set<ConnectionId> over_safe_share_;
  Index next_index_ = 0;
  std::vector<Index> free_indexes_;
};

}  // namespace rpcrdma::rpc
