#pragma once

// src/lib/rpc/drc is the duplicate request cache (DRC). It keeps the replies to non-idempotent
// (`run_once`) calls, so that a retransmission gets the first reply and does not run again. The
// Dispatchers of all of a server's loops look calls up in it, and insert replies. The cache itself
// does no I/O and reads no clock.
//
// A reply that its caller never saw is always among the last few on its connection, since that
// connection has stopped moving. So the DRC keeps the newest replies of each connection, and busy
// connections cannot evict those of a connection that is cut off.

#include <boost/container/small_vector.hpp>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "lib/base/intrusive.hpp"
#include "lib/rpc/rpc_message.hpp"
#include "rpcrdma/address.hpp"
#include "support/cache_line.hpp"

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

struct Caller;

/// The duplicate request cache. Any thread may call it, since a retransmission may come on another
/// loop than its original.
///
/// Entries are found through stripes, by key, and evicted through partitions, by connection. Each
/// has a lock of its own, and a stripe's is taken before a partition's.
class Drc {
 public:
  struct Limits {
    std::size_t entries = 65536;                ///< Split evenly among the partitions.
    std::size_t bytes = std::size_t{32} << 20;  ///< For each partition.
    std::size_t most_per_connection = 4096;

    /// A connection keeps this many entries until every other connection of its partition is down
    /// to as few.
    std::size_t safe_per_connection = 256;

    /// An equal call after this long is more likely a rebooted client's than a retransmission.
    Duration lifetime = std::chrono::hours(24);
  };

  /// A small number that no other entry has, nor any call in progress. It is the "slot" of
  /// Server::record_replies.
  using Index = std::size_t;

  /// One copy of a call, and where its reply goes.
  struct Transmission {
    ConnectionId connection = 0;
    std::uint64_t request_id = 0;
    std::weak_ptr<Caller> caller;
  };

  struct Lookup {
    bool is_duplicate = false;

    /// Of a duplicate. With none, the original is still running, and insert() will name this copy.
    std::optional<Message> reply;

    /// Of a new call, which must end in insert(). It has none if an equal call is running.
    std::optional<Index> index;
  };

  explicit Drc(Limits limits, std::size_t loops = 1);
  Drc(const Drc&) = delete;
  Drc& operator=(const Drc&) = delete;

  /// Looks a call up, and enters it as running if it is new. On a hit, the entry becomes the newest
  /// of that connection. Unless `may_be_duplicate`, the call counts as new whatever is found.
  Lookup begin(const DrcKey& key, Transmission call, TimePoint now, bool may_be_duplicate = true);

  /// The caller owns the index until it passes it to free_index(), insert() or insert_owned().
  Index allocate_index();
  void free_index(Index index);

  /// Inserts a copy of the reply, in ordinary memory. Returns the duplicates that wait for it.
  std::vector<Transmission> insert(const DrcKey& key, const Message& reply, ConnectionId connection,
                                   TimePoint now, Index index);

  /// Inserts the reply itself, with no copy.
  std::vector<Transmission> insert_owned(const DrcKey& key, Message reply, ConnectionId connection,
                                         TimePoint made, Index index);

  /// The calls that have a reply.
  std::size_t size();
  const Limits& limits() const { return limits_; }

 private:
  struct OfPartition;
  struct OfConnection;
  struct Partition;

  struct Entry : ListHook<OfPartition>, ListHook<OfConnection> {
    // Guarded by the stripe. They stay as they are while the entry is listed.
    const DrcKey* key = nullptr;
    Partition* partition = nullptr;  ///< Null while the call runs.
    std::uint64_t serial = 0;        ///< Tells this reply from any other with the same key.
    std::vector<Transmission> waiting;
    Message reply;
    TimePoint made;
    ConnectionId connection = 0;
    Index index = 0;

    /// Guarded by the partition. An evicted entry stays in its stripe for a moment longer.
    bool is_listed = false;
  };

  struct alignas(kCacheLineSize) Stripe {
    std::mutex mutex;
    std::map<DrcKey, Entry> entries;
    std::uint64_t last_serial = 0;
  };

  struct alignas(kCacheLineSize) Partition {
    std::mutex mutex;
    IntrusiveList<Entry, OfPartition> entries;  ///< Oldest first, as are those of a connection.
    std::map<ConnectionId, IntrusiveList<Entry, OfConnection>> by_connection;
    std::set<ConnectionId> over_safe_share;
    std::size_t bytes = 0;
    std::vector<Index> free_indexes;  ///< A few, so that a full cache needs no shared ones.
  };

  using Evicted = boost::container::small_vector<std::pair<DrcKey, std::uint64_t>, 2>;

  Stripe& stripe_of(const DrcKey& key);
  Partition& partition_of(ConnectionId connection);
  Index index_for(ConnectionId connection);

  // The caller holds the entry's stripe.
  void list(Entry& entry, ConnectionId connection, Evicted& evicted);
  bool withdraw(Entry& entry);

  // The caller holds the partition.
  void unlist(Partition& partition, Entry& entry) const;
  void evict(Partition& partition, Entry& entry, Evicted& evicted);

  /// The caller holds no lock.
  void erase(const Evicted& evicted);

  Limits limits_;
  std::vector<Stripe> stripes_;
  std::vector<Partition> partitions_;

  std::mutex indexes_mutex_;  ///< Taken last.
  Index next_index_ = 0;
  std::vector<Index> free_indexes_;
};

}  // namespace rpcrdma::rpc
