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
  const std::uint64_t now = seconds_since_boot();
  const auto max_age = static_cast<std::uint64_t>(std::chrono::seconds(kMaxAge).count());
  for (std::size_t number = records.size(); number-- > 0;) {
    XdrReader reader(records[number]);
    std::optional<Entry> entry = nfs::decode<Entry>(reader);
    const Key key = entry ? Key(entry->session, entry->slot) : Key();
    if (entry && now - entry->seconds <= max_age && !by_key_.contains(key) &&
        storage::as_text(records[number]).starts_with(bytes_of(*entry))) {
      by_key_[key] = blocks_.insert(blocks_.end(), {key, number});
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

std::size_t SlotJournal::block_for(const Key& key) {
  const std::lock_guard lock(mutex_);
  const auto [known, is_new] = by_key_.try_emplace(key);
  if (is_new && !free_blocks_.empty()) {
    known->second = blocks_.insert(blocks_.end(), {key, free_blocks_.back()});
    free_blocks_.pop_back();
  } else if (is_new && blocks_.size() < kSlotsLayout.max_slots) {
    known->second = blocks_.insert(blocks_.end(), {key, blocks_.size()});
  } else if (is_new) {
    known->second = blocks_.begin();
    by_key_.erase(std::exchange(blocks_.front().key, key));
  }
  blocks_.splice(blocks_.end(), blocks_, known->second);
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
  if (bytes.size() <= kSlotsLayout.block_size) {
    file_.write(block_for({use.sessionid, use.slotid}), std::as_bytes(std::span(bytes)));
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
