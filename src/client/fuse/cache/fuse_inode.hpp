#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "client/fuse/cache/backward_reads.hpp"
#include "client/inode/open_file.hpp"

namespace rpcrdma::mount {

/// A node that the kernel holds, and what is certain about the kernel's copy of it. All but the
/// first three members are kept by KernelCache and its PageRevalidator.
struct FuseInode {
  /// While pages are being dropped they already count as gone, and so does a size as sent.
  enum class Update : std::uint8_t { none, dropping, resizing, raising };

  using CoherenceLevel = client::DataValidity::CoherenceLevel;

  std::uint64_t file_size() const { return inode->attributes().size; }
  bool is_revalidating() const noexcept { return revalidations_begun != revalidations_ended; }
  void invalidate_size() noexcept;

  // What keeps the kernel's copy from meeting a proof, by the node's attributes.
  bool size_is_wrong(CoherenceLevel level) const;
  std::optional<nfs::ByteRange> stale_pages(CoherenceLevel level) const;
  bool needs_revalidation(CoherenceLevel level) const;

  client::InodePtr inode;
  std::uint64_t nlookup = 0;
  std::uint64_t last_use = 0;

  /// What the kernel was last told. It has that only if `size_is_known`, since it drops a reply's
  /// attributes whenever anything else has touched the inode meanwhile.
  std::uint64_t size = 0;
  std::uint64_t change_attr = 0;
  std::uint32_t size_invalidations = 0;  ///< Counts what has made the size unknown.
  bool size_is_known = true;
  bool change_attr_is_known = true;
  bool shows_set_id = false;  ///< The kernel was told of such a bit since the last write.

  std::uint32_t opens = 0;
  std::uint32_t write_opens = 0;
  std::uint32_t direct_opens = 0;
  std::shared_ptr<const client::Caller> opener;  ///< The latest, for calls in the background.
  pid_t user = 0;                                ///< A thread that can reach the file.
  TimePoint next_poll;
  std::optional<std::uint64_t> cached_last_page;  ///< Its offset: see LastPage.
  std::uint64_t alias_opens = 0;
  std::uint64_t alias_releases = 0;
  std::unique_ptr<BackwardReads> backward_reads;  ///< From the first READ until the last close.
  client::OpenFilePtr reader;                     ///< For the READs of Kernel::read_pages.
  std::uint32_t page_reads = 0;                   ///< Calls of that which are under way.

  // Revalidations of one inode run one at a time.
  std::uint32_t revalidations_begun = 0;
  std::uint32_t revalidations_ended = 0;
  CoherenceLevel wanted{};  ///< The most that a waiter asks of the next.
  CoherenceLevel running_level{};
  Update update = Update::none;
  bool was_locked = false;  ///< The present one has had the inode's lock.
  bool needs_repair =
      false;  ///< The present one may go by a size that is refuted, so one more is due.

  // The next WRITE may be of a page that was dropped after write(2) had copied into it.
  std::uint32_t unlocked_drops = 0;  ///< Under way.
  bool dropped_unlocked = false;     ///< One has ended since the last WRITE.
};
using FuseInodePtr = std::shared_ptr<FuseInode>;

/// The inodes that the kernel holds, by node id.
class FuseInodeTable {
 public:
  /// Null if the kernel has no such inode. `use` also keeps it from being picked as idle.
  FuseInodePtr find(client::NodeId nodeid) const;
  FuseInodePtr use(client::NodeId nodeid);

  /// The kernel has just been given the node, with its attributes.
  void add_lookup(const client::InodePtr& inode);
  void forget(client::NodeId nodeid, std::uint64_t nlookup);

  std::size_t size() const noexcept { return fuse_inodes_.size(); }
  void clear() { fuse_inodes_.clear(); }

  /// Those that have gone unused the longest, files before their directories. Being picked counts
  /// as a use, so that one which the kernel will not give up makes way for others.
  std::vector<client::NodeId> pick_idle(std::size_t count);

 private:
  std::unordered_map<client::NodeId, FuseInodePtr> fuse_inodes_;
  std::uint64_t uses_ = 0;
};

}  // namespace rpcrdma::mount
