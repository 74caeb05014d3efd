#pragma once

#include <atomic>
#include <filesystem>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "nfs/v4/operations.hpp"
#include "rpcrdma/message.hpp"
#include "server/restart/drc_file.hpp"
#include "server/vfs/striped.hpp"

namespace rpcrdma::server::v4 {

/// The persistent reply cache of RFC 8881 §2.10.6.5. A crash ends every session, but a
/// retransmission still gets the reply that its slot had, so the call runs once. Thread-safe.
///
/// Each slot has a block in the state directory's file `slots`: in XDR the session id, the slot,
/// the sequence id, the call's fingerprint, the seconds since boot and the reply; and a digest of
/// that.
class SlotJournal {
 public:
  /// A running server would have dropped a silent client after this long too.
  static constexpr std::chrono::hours kMaxAge{1};

  SlotJournal(const std::filesystem::path& state_directory, std::shared_ptr<Logger> logger);

  /// Call it before the reply is sent. It may block. A reply that does not fit is left out.
  void record(const nfs::v4::SequenceSlot& use, std::uint64_t fingerprint, const Message& reply);

  /// The previous server's cached reply to exactly this call. It never blocks.
  std::optional<Message> lookup(const nfs::v4::SequenceSlot& use, std::uint64_t fingerprint) const;

 private:
  using Key = std::pair<nfs::v4::SessionId, std::uint32_t>;

  struct Entry {
    nfs::v4::SessionId session;
    std::uint32_t slot = 0;
    std::uint32_t seqid = 0;
    std::uint64_t fingerprint = 0;
    std::uint64_t seconds = 0;
    std::string reply;

    static void fields(auto& self, auto& wire) {
      wire(self.session, self.slot, self.seqid, self.fingerprint, self.seconds);
      wire.text(self.reply, storage::DrcFile::kSessionSlots.block_size);
    }
  };

  struct Block {
    Key key;
    std::size_t number = 0;
  };

  /// The blocks of some of the slots, so that threads seldom wait for each other.
  struct alignas(kCacheLineSize) Stripe {
    std::mutex mutex;
    std::list<Block> blocks;  ///< The least recently written first.
    std::map<Key, std::list<Block>::iterator> by_key;
  };

  static std::string bytes_of(const Entry& entry);
  Stripe& stripe_of(const Key& key);
  std::optional<std::size_t> take_unused_block();
  std::optional<std::size_t> block_for(const Key& key);

  storage::DrcFile file_;

  // What the previous server left. Constant after the start.
  std::map<Key, Entry> earlier_;
  std::vector<std::size_t> free_blocks_;
  std::size_t earlier_blocks_ = 0;

  std::atomic<std::size_t> blocks_taken_ = 0;
  storage::Striped<Stripe> stripes_;
};

}  // namespace rpcrdma::server::v4
