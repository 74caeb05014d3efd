#include "lib/rpc/drc/drc_journal.hpp"

#include <algorithm>
#include <vector>

#include "lib/rpc/drc/drc_record.hpp"

namespace rpcrdma::rpc {
namespace {

/// Tells the connections of earlier servers from this one's, in the cache.
constexpr ConnectionId kOfEarlierServer = ConnectionId{1} << 63;

}  // namespace

RestoredReplies DrcJournal::restore(std::span<const std::span<const std::byte>> records, Drc& cache,
                                    TimePoint now) {
  RestoredReplies outcome;
  std::vector<std::optional<DrcRecord>> by_index(records.size());
  std::vector<std::pair<std::uint64_t, Drc::Index>> in_order;
  std::vector<Drc::Index> unused;
  for (const std::span<const std::byte> bytes : records) {
    const Drc::Index index = cache.allocate_index();
    const std::optional<DrcRecord>& record = by_index[index] = decode_record(bytes);
    if (record && record->made <= now && record->made > now - cache.limits().lifetime) {
      in_order.emplace_back(record->sequence, index);
      earlier_connections_ = std::max(earlier_connections_, record->connection);
      continue;
    }
    unused.push_back(index);
    outcome.expired += record ? 1U : 0U;
    outcome.unreadable += !record && !bytes.empty() ? 1U : 0U;
  }
  // Free them from the top down, so that the lowest indexes are reused first.
  std::for_each(unused.rbegin(), unused.rend(), [&](auto index) { cache.free_index(index); });
  std::ranges::sort(in_order);
  for (const auto& [sequence, index] : in_order) {
    DrcRecord& record = *by_index[index];
    cache.insert_owned(record.key, std::move(record.reply), record.connection | kOfEarlierServer,
                       record.made, index);
    last_sequence_ = sequence;
  }
  outcome.restored = cache.size();
  return outcome;
}

void DrcJournal::record(Drc::Index index, const DrcKey& key, const Message& reply,
                        ConnectionId connection, TimePoint made) {
  const Buffer bytes = encode_record({.sequence = ++last_sequence_,
                                      .made = made,
                                      .connection = earlier_connections_ + connection,
                                      .key = key,
                                      .reply = reply.share()});
  recorder_(index, bytes.bytes());
}

}  // namespace rpcrdma::rpc
