#include "lib/rpc/drc/drc.hpp"

#include <arpa/inet.h>
#include <isa-l/crc64.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace rpcrdma::rpc {
namespace {

/// Enough for any NFS call's handles and names, and for the start of a WRITE's data.
constexpr std::size_t kDigestedSize = 1024;

constexpr std::size_t kStripesPerLoop = 16;

/// With more, one would have no room for a connection's whole share of the entries.
constexpr std::size_t kMostPartitions = 16;

constexpr std::size_t kMostLocalIndexes = 64;

/// Spreads values that come in any regular steps over the numbers below `count`.
std::size_t scatter(std::uint64_t value, std::size_t count) {
  constexpr std::uint64_t kGoldenRatio = 0x9e37'79b9'7f4a'7c15;
  return ((value * kGoldenRatio) >> 32U) * count >> 32U;
}

Drc::Index take_last(std::vector<Drc::Index>& indexes) {
  const Drc::Index last = indexes.back();
  indexes.pop_back();
  return last;
}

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

Drc::Drc(Limits limits, std::size_t loops)
    : limits_(limits),
      stripes_(loops == 1 ? 1 : kStripesPerLoop * loops),
      partitions_(std::min(loops, kMostPartitions)) {}

Drc::Stripe& Drc::stripe_of(const DrcKey& key) {
  return stripes_[scatter(key.digest + key.xid, stripes_.size())];
}

Drc::Partition& Drc::partition_of(ConnectionId connection) {
  return partitions_[scatter(connection, partitions_.size())];
}

Drc::Index Drc::allocate_index() {
  const std::scoped_lock lock(indexes_mutex_);
  return free_indexes_.empty() ? next_index_++ : take_last(free_indexes_);
}

void Drc::free_index(Index index) {
  const std::scoped_lock lock(indexes_mutex_);
  free_indexes_.push_back(index);
}

Drc::Index Drc::index_for(ConnectionId connection) {
  Partition& partition = partition_of(connection);
  const std::scoped_lock lock(partition.mutex);
  return partition.free_indexes.empty() ? allocate_index() : take_last(partition.free_indexes);
}

Drc::Lookup Drc::begin(const DrcKey& key, Transmission call, TimePoint now, bool may_be_duplicate) {
  Stripe& stripe = stripe_of(key);
  std::unique_lock lock(stripe.mutex);
  const auto [place, is_new] = stripe.entries.try_emplace(key);
  Entry& entry = place->second;
  if (!is_new && entry.partition == nullptr) {
    if (may_be_duplicate) {
      // Each duplicate that stays holds a credit of a live connection, which bounds the list.
      std::erase_if(entry.waiting, [](const Transmission& copy) { return copy.caller.expired(); });
      entry.waiting.push_back(std::move(call));
    }
    return {.is_duplicate = may_be_duplicate};
  }
  const bool has_index = withdraw(entry);
  if (!is_new && may_be_duplicate && now - entry.made < limits_.lifetime) {
    Lookup hit{.is_duplicate = true, .reply = entry.reply.share()};
    Evicted evicted;
    if (has_index) {
      entry.made = now;
      list(entry, call.connection, evicted);
    }
    lock.unlock();
    erase(evicted);
    return hit;
  }
  entry.partition = nullptr;
  entry.serial = ++stripe.last_serial;
  entry.reply = {};
  return {.index = has_index ? entry.index : index_for(call.connection)};
}

std::vector<Drc::Transmission> Drc::insert(const DrcKey& key, const Message& reply,
                                           ConnectionId connection, TimePoint now, Index index) {
  return insert_owned(key, copy_of(reply), connection, now, index);
}

std::vector<Drc::Transmission> Drc::insert_owned(const DrcKey& key, Message reply,
                                                 ConnectionId connection, TimePoint made,
                                                 Index index) {
  Stripe& stripe = stripe_of(key);
  std::unique_lock lock(stripe.mutex);
  const auto place = stripe.entries.try_emplace(key).first;
  Entry& entry = place->second;
  if (withdraw(entry)) {
    free_index(entry.index);
  }
  std::vector<Transmission> waiting = std::exchange(entry.waiting, {});
  entry.key = &place->first;
  entry.serial = ++stripe.last_serial;
  entry.reply = std::move(reply);
  entry.made = made;
  entry.index = index;
  Evicted evicted;
  list(entry, waiting.empty() ? connection : waiting.back().connection, evicted);
  lock.unlock();
  erase(evicted);
  return waiting;
}

void Drc::list(Entry& entry, ConnectionId connection, Evicted& evicted) {
  Partition& partition = partition_of(connection);
  const std::scoped_lock lock(partition.mutex);
  entry.partition = &partition;
  entry.connection = connection;
  entry.is_listed = true;
  partition.bytes += entry.reply.size();
  partition.entries.push_back(entry);
  auto& own = partition.by_connection[connection];
  own.push_back(entry);
  if (own.size() == limits_.safe_per_connection + 1) {
    partition.over_safe_share.insert(connection);
  }
  if (own.size() > limits_.most_per_connection) {
    evict(partition, own.front(), evicted);
  }
  while (partition.entries.size() > limits_.entries / partitions_.size() ||
         partition.bytes > limits_.bytes) {
    evict(partition,
          partition.over_safe_share.empty()
              ? partition.entries.front()
              : partition.by_connection.at(*partition.over_safe_share.begin()).front(),
          evicted);
  }
}

/// Takes the entry off its partition's lists. If it was on them, the caller now owns its index.
bool Drc::withdraw(Entry& entry) {
  if (entry.partition == nullptr) {
    return false;
  }
  const std::scoped_lock lock(entry.partition->mutex);
  if (!entry.is_listed) {
    return false;
  }
  unlist(*entry.partition, entry);
  return true;
}

void Drc::unlist(Partition& partition, Entry& entry) const {
  const auto own = partition.by_connection.find(entry.connection);
  own->second.erase(own->second.iterator_to(entry));
  partition.entries.erase(partition.entries.iterator_to(entry));
  if (own->second.size() == limits_.safe_per_connection) {
    partition.over_safe_share.erase(entry.connection);
  }
  if (own->second.empty()) {
    partition.by_connection.erase(own);
  }
  partition.bytes -= entry.reply.size();
  entry.is_listed = false;
}

void Drc::evict(Partition& partition, Entry& entry, Evicted& evicted) {
  unlist(partition, entry);
  evicted.emplace_back(*entry.key, entry.serial);
  if (partition.free_indexes.size() < kMostLocalIndexes) {
    partition.free_indexes.push_back(entry.index);
  } else {
    free_index(entry.index);
  }
}

void Drc::erase(const Evicted& evicted) {
  for (const auto& [key, serial] : evicted) {
    Stripe& stripe = stripe_of(key);
    const std::scoped_lock lock(stripe.mutex);
    if (const auto found = stripe.entries.find(key);
        found != stripe.entries.end() && found->second.serial == serial) {
      stripe.entries.erase(found);
    }
  }
}

std::size_t Drc::size() {
  std::size_t total = 0;
  for (Partition& partition : partitions_) {
    const std::scoped_lock lock(partition.mutex);
    total += partition.entries.size();
  }
  return total;
}

}  // namespace rpcrdma::rpc
