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

/// An inode that the kernel holds, and what we know for certain about the kernel's copy of it.
/// FuseInodeTable maintains the first three data members, and KernelCache and PageRevalidator the
/// rest.
struct FuseInode {
  /// The step that PageRevalidator::update() is in. The other members run ahead of the kernel
  /// meanwhile: pages that are being dropped count as gone, and a size that is being sent counts as
  /// sent. `settling` lasts from the reply to our own SETATTR until the kernel has taken its size,
  /// which would overwrite that of any update in between.
  enum class Update : std::uint8_t { none, dropping, resizing, raising, settling };

  using CoherenceLevel = client::DataValidity::CoherenceLevel;

  std::uint64_t file_size() const { return inode->attributes().size; }
  bool is_revalidating() const noexcept { return revalidations_begun != revalidations_ended; }
  void invalidate_size() noexcept;

  // These three compare the kernel's copy with the inode's cached attributes.
  bool size_is_wrong(CoherenceLevel level) const;
  std::optional<nfs::ByteRange> stale_pages(CoherenceLevel level) const;
  bool needs_revalidation(CoherenceLevel level) const;

  client::InodePtr inode;
  std::uint64_t nlookup = 0;  ///< The lookups that the kernel has yet to FORGET.
  std::uint64_t last_use = 0;

  /// The size that the kernel was last told. The kernel is sure to have it only if `size_is_known`,
  /// because it discards a reply's attributes if anything else has touched the inode since the
  /// request.
  std::uint64_t size = 0;
  std::uint64_t change_attr = 0;
  std::uint32_t size_invalidations = 0;  ///< Calls of invalidate_size().
  bool size_is_known = true;
  bool change_attr_is_known = true;
  bool shows_set_id = false;  ///< The kernel was told of a set-id bit since the last write.

  std::uint32_t opens = 0;
  std::uint32_t write_opens = 0;
  std::uint32_t direct_opens = 0;
  std::shared_ptr<const client::Caller> opener;  ///< The latest opener, for background calls.
  pid_t user = 0;                                ///< A thread that can reach the file.
  TimePoint next_poll;
  std::optional<std::uint64_t> cached_last_page;  ///< The offset of that page: see LastPage.
  std::uint64_t alias_opens = 0;
  std::uint64_t alias_releases = 0;
  std::unique_ptr<BackwardReads> backward_reads;  ///< From the first READ until the last close.
  client::OpenFilePtr reader;    ///< Serves the READs that Kernel::read_pages causes.
  std::uint32_t page_reads = 0;  ///< Calls of Kernel::read_pages under way.

  // Revalidations of one inode run one at a time.
  std::uint32_t revalidations_begun = 0;
  std::uint32_t revalidations_ended = 0;
  CoherenceLevel wanted{};  ///< The highest level that a waiter asks of the next revalidation.
  CoherenceLevel running_level{};
  Update update = Update::none;
  bool was_locked = false;  ///< The running revalidation has held the inode's lock.
  bool needs_repair =
      false;  ///< The running revalidation may be using a wrong size, so another is due.

  // Pages that are dropped without the inode's lock may be ones that a write(2) has already copied
  // into. These two tell the next WRITE so: see KernelCache::may_lack_write().
  std::uint32_t unlocked_drops = 0;  ///< Such drops under way.
  bool dropped_unlocked = false;     ///< Such a drop has ended since the last WRITE.
};
using FuseInodePtr = std::shared_ptr<FuseInode>;

/// The inodes that the kernel holds, by nodeid. An entry lives until FORGETs bring its nlookup to
/// zero.
class FuseInodeTable {
 public:
  /// Null if the kernel has no such inode. use() also marks the inode as recently used, for
  /// pick_idle().
  FuseInodePtr find(client::NodeId nodeid) const;
  FuseInodePtr use(client::NodeId nodeid);

  /// Adds one to nlookup. Call it for each reply that gives the kernel the inode and its
  /// attributes. forget() handles the matching FORGET.
  void add_lookup(const client::InodePtr& inode);
  void forget(client::NodeId nodeid, std::uint64_t nlookup);

  /// Adds a predecessor's inode, if the kernel holds it. Nothing is known of the kernel's copy.
  void inherit(const client::InodePtr& inode);

  std::size_t size() const noexcept { return fuse_inodes_.size(); }
  void clear() { fuse_inodes_.clear(); }

  /// Gives the least recently used inodes, files before their directories. Being picked counts as a
  /// use, so that an inode which the kernel will not give up is not picked again at once.
  std::vector<client::NodeId> pick_idle(std::size_t count);

 private:
  std::unordered_map<client::NodeId, FuseInodePtr> fuse_inodes_;
  std::uint64_t uses_ = 0;
};

}  // namespace rpcrdma::mount
