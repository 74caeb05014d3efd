#include "server/v4/recovery/slot_journal.hpp"

#include "server/restart/handover_file.hpp"
#include "server/vfs/bytes.hpp"

namespace rpcrdma::server::v4 {
namespace {

constexpr storage::DrcFile::Layout kSlotsLayout = storage::DrcFile::kSessionSlots;

std::uint64_t seconds_since_boot() {
  return static_cast<std::uint64_t>(storage::time_since_boot().count());
}

}  // namespace

SlotJournal::SlotJournal(const std::filesystem::path& state_directory,
                         std::shared_ptr<Logger> logger)
    : file_(state_directory, std::move(logger), storage::this_boot(), kSlotsLayout) {
  const storage::DrcFile::Earlier found = file_.open();
  const std::vector<std::span<const std::byte>> records = found.records();
  earlier_blocks_ = records.size();
  const std::uint64_t now = seconds_since_boot();
  const auto max_age = static_cast<std::uint64_t>(std::chrono::seconds(kMaxAge).count());
  for (std::size_t number = records.size(); number-- > 0;) {
    XdrReader reader(records[number]);
    std::optional<Entry> entry = nfs::decode<Entry>(reader);
    const Key key = entry ? Key(entry->session, entry->slot) : Key();
    if (entry && now - entry->seconds <= max_age && !earlier_.contains(key) &&
        storage::as_text(records[number]).starts_with(bytes_of(*entry))) {
      Stripe& stripe = stripe_of(key);
      stripe.by_key[key] = stripe.blocks.insert(stripe.blocks.end(), {key, number});
      earlier_[key] = std::move(*entry);
    } else {
      free_blocks_.push_back(number);
    }
  }
}

std::string SlotJournal::bytes_of(const Entry& entry) {
  std::string bytes(storage::as_text(nfs::encode(entry).stream.bytes()));
  storage::append_u64(bytes, storage::digest(bytes));
  return bytes;
}

SlotJournal::Stripe& SlotJournal::stripe_of(const Key& key) {
  return stripes_.of(key.first.low + key.second);  // Session ids are random.
}

std::optional<std::size_t> SlotJournal::take_unused_block() {
  const std::size_t turn = blocks_taken_++;
  if (turn < free_blocks_.size()) {
    return free_blocks_[free_blocks_.size() - 1 - turn];
  }
  const std::size_t number = earlier_blocks_ + turn - free_blocks_.size();
  return number < kSlotsLayout.max_slots ? std::optional(number) : std::nullopt;
}

std::optional<std::size_t> SlotJournal::block_for(const Key& key) {
  auto& [mutex, blocks, by_key] = stripe_of(key);
  const std::lock_guard lock(mutex);
  auto known = by_key.find(key);
  if (known == by_key.end()) {
    if (const auto unused = take_unused_block()) {
      blocks.push_front({key, *unused});
    } else if (!blocks.empty()) {
      by_key.erase(std::exchange(blocks.front().key, key));
    } else {
      return std::nullopt;
    }
    known = by_key.emplace(key, blocks.begin()).first;
  }
  blocks.splice(blocks.end(), blocks, known->second);
  return known->second->number;
}

void SlotJournal::record(const nfs::v4::SequenceSlot& use, std::uint64_t fingerprint,
                         const Message& reply) {
  if (!reply.bulk.empty() || reply.size() > kSlotsLayout.block_size) {
    return;
  }
  const std::string bytes =
      bytes_of({use.sessionid, use.slotid, use.sequenceid, fingerprint, seconds_since_boot(),
                std::string(storage::as_text(reply.stream.bytes()))});
  if (bytes.size() > kSlotsLayout.block_size) {
    return;
  }
  if (const auto block = block_for({use.sessionid, use.slotid})) {
    file_.write(*block, std::as_bytes(std::span(bytes)));
  }
}

std::optional<Message> SlotJournal::lookup(const nfs::v4::SequenceSlot& use,
                                           std::uint64_t fingerprint) const {
  const auto found = earlier_.find({use.sessionid, use.slotid});
  if (found == earlier_.end() || found->second.seqid != use.sequenceid ||
      found->second.fingerprint != fingerprint) {
    return std::nullopt;
  }
  return Message{Buffer::copy_of(std::as_bytes(std::span(found->second.reply)))};
}

}  // namespace rpcrdma::server::v4
