#include "lib/rpc/drc/drc_journal.hpp"

#include <algorithm>
#include <vector>

#include "lib/rpc/drc/drc_record.hpp"

namespace rpcrdma::rpc {
namespace {

/// Tells the connections of earlier servers from this one's, in the cache.
constexpr ConnectionId kOfEarlierServer = ConnectionId{1} << 63;

}  // namespace

RestoredReplies ReplyJournal::restore(std::span<const std::span<const std::byte>> records,
                                      ReplyCache& cache, TimePoint now) {
  RestoredReplies outcome;
  std::vector<std::optional<ReplyRecord>> by_slot(records.size());
  std::vector<std::pair<std::uint64_t, ReplyCache::Slot>> in_order;
  std::vector<ReplyCache::Slot> unused;
  for (const std::span<const std::byte> bytes : records) {
    const ReplyCache::Slot slot = cache.take_slot();
    const std::optional<ReplyRecord>& record = by_slot[slot] = decode_record(bytes);
    if (record && record->made <= now && record->made > now - cache.limits().lifetime) {
      in_order.emplace_back(record->sequence, slot);
      earlier_connections_ = std::max(earlier_connections_, record->connection);
      continue;
    }
    unused.push_back(slot);
    outcome.expired += record ? 1U : 0U;
    outcome.unreadable += !record && !bytes.empty() ? 1U : 0U;
  }
  // The lowest are then used first.
  std::for_each(unused.rbegin(), unused.rend(), [&](auto slot) { cache.give_back(slot); });
  std::ranges::sort(in_order);
  for (const auto& [sequence, slot] : in_order) {
    ReplyRecord& record = *by_slot[slot];
    cache.adopt(record.key, std::move(record.reply), record.connection | kOfEarlierServer,
                record.made, slot);
    last_sequence_ = sequence;
  }
  outcome.restored = cache.size();
  return outcome;
}

void ReplyJournal::record(ReplyCache::Slot slot, const CallKey& key, const Message& reply,
                          ConnectionId connection, TimePoint made) {
  const Buffer bytes = encode_record({.sequence = ++last_sequence_,
                                      .made = made,
                                      .connection = earlier_connections_ + connection,
                                      .key = key,
                                      .reply = reply.share()});
  recorder_(slot, bytes.bytes());
}

}  // namespace rpcrdma::rpc
