#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <unordered_set>

#include "client/fs/file_system.hpp"
#include "client/fuse/background_tasks.hpp"
#include "client/fuse/cache/fuse_inode.hpp"
#include "client/fuse/cache/last_page.hpp"
#include "client/fuse/cache/page_revalidator.hpp"
#include "client/fuse/cache/partial_pages.hpp"
#include "client/fuse/cache/readahead.hpp"
#include "client/fuse/kernel/kernel.hpp"

namespace rpcrdma::mount {

/// Keeps the kernel's pages and size of each regular file in step with the node. Every reply and
/// request that bears on either is reported here.
/// What that puts in doubt, its PageRevalidator sets right.
class KernelCache final : public client::PageCache {
 public:
  using CoherenceLevel = client::DataValidity::CoherenceLevel;

  /// How long a request waits for the inode's lock if it may be holding that itself.
  static constexpr Duration kLockTimeout = std::chrono::milliseconds(20);

  /// Read-ahead and direct I/O requests at a time. The kernel's default of 12 cannot fill a link.
  static constexpr unsigned kMaxBackground = 128;

  KernelCache(Scheduler& scheduler, client::FileSystem& files, Kernel& kernel,
              FuseInodeTable& fuse_inodes, BackgroundTasks& background);

  // Attributes.

  /// Call it just before each LOOKUP, READDIRPLUS, GETATTR or CREATE reply that has the node's
  /// attributes. Gives the time for which the kernel may keep them.
  Duration report_attributes(const client::Inode& inode);

  /// The same for an alias, whose attributes may not be kept. Gives the size to put in them.
  std::uint64_t report_alias_size(FuseInode& fuse_inode);

  /// The same for a SETATTR, with the size that it was to set.
  Duration report_setattr(FuseInode& fuse_inode, std::optional<std::uint64_t> new_size);

  /// Before a GETATTR's reply: whoever is shown a new size or time must then read the new data.
  client::AsyncResult<void> revalidate_for_getattr(client::Interruption* interruption,
                                                   const FuseInodePtr& fuse_inode, pid_t thread);

  // Opens.

  /// Before an OPEN's reply, with the attributes that the open has fetched.
  client::AsyncResult<void> prepare_open(client::Interruption* interruption,
                                         const FuseInodePtr& fuse_inode,
                                         const client::OpenFile& file, pid_t user);

  /// The same for a CREATE of a file that the kernel has. It holds the directory's lock, which our
  /// threads may need, so it cannot wait for them.
  client::AsyncResult<void> prepare_create(client::Interruption* interruption,
                                           const FuseInodePtr& fuse_inode,
                                           const client::OpenFile& file, pid_t user);
  void opened(const FuseInodePtr& fuse_inode, const client::OpenFile& file, pid_t user);
  void closed(const FuseInodePtr& fuse_inode, const client::OpenFile& file, bool was_direct);

  /// An open has O_DIRECT. The kernel ends a direct read at its own size, unless its attributes
  /// have expired, so from now on they always have.
  void note_direct_open(FuseInode& fuse_inode);

  /// Our threads keep the mount busy, so a close waits for them.
  client::AsyncResult<void> await_own_threads(client::Interruption* interruption,
                                              const FuseInode& fuse_inode);

  // Data.

  client::AsyncResult<Buffer> read_pages(client::Interruption* interruption,
                                         const FuseInodePtr& fuse_inode,
                                         const client::OpenFilePtr& file, nfs::ByteRange range);
  client::AsyncResult<Buffer> read_direct(client::Interruption* interruption,
                                          const FuseInodePtr& fuse_inode, client::OpenFile& file,
                                          nfs::ByteRange range);

  /// The kernel has put these bytes in its pages. Call it as soon as the request arrives.
  void note_pages_written(FuseInode& fuse_inode, std::uint64_t offset,
                          std::span<const std::byte> data);

  /// Ask before that, for a write(2): whether its pages may have been dropped after it copied into
  /// them, and read again without it. If so, queue the data and then drop them once more.
  bool may_lack_write(FuseInode& fuse_inode, nfs::ByteRange range) const;
  client::Async<void> drop_written(client::Interruption* interruption, FuseInodePtr fuse_inode,
                                   nfs::ByteRange range);

  /// LastPage::drop, for that part of a write that ends at `end`.
  client::Async<void> drop_last_page(client::Interruption* interruption, FuseInodePtr fuse_inode,
                                     nfs::ByteRange part, std::uint64_t end);

  /// Just before the reply to a SETATTR of the size.
  client::Async<void> prepare_truncation(client::Interruption* interruption, FuseInode& fuse_inode);

  /// Before the reply to a direct write, a fallocate or a copy, which have passed the pages by.
  void note_uncached_write(FuseInode& fuse_inode, nfs::ByteRange range);
  client::AsyncResult<void> drop_refetched(client::Interruption* interruption,
                                           const FuseInodePtr& fuse_inode, nfs::ByteRange range);

  /// Before the reply to any write. The server clears set-id bits.
  void note_write_accepted(FuseInode& fuse_inode);

  /// The reply that is about to go makes the kernel's size at least `end`.
  static void note_growth(FuseInode& fuse_inode, std::uint64_t end);

  /// The pages or the size have something that the file does not.
  void repair(const FuseInodePtr& fuse_inode);

  /// The kernel has evicted the inode.
  void forget(client::Inode& inode);

  LastPage& last_page() noexcept { return last_page_; }
  PageRevalidator& revalidator() noexcept { return revalidator_; }

  // PageCache.
  client::Async<void> write_back(client::Interruption* interruption, client::Inode& inode,
                                 InodeLock lock, pid_t user) override;
  client::Async<void> revalidate(client::Inode& inode, pid_t user) override;
  void invalidate(client::Inode& inode) override;

 private:
  client::AsyncResult<void> update_unlocked(client::Interruption* interruption,
                                            FuseInodePtr fuse_inode, CoherenceLevel level);
  client::AsyncResult<void> hold_reply(client::Interruption* interruption,
                                       client::Async<void> work);
  void prefetch_for_backward_reader(const FuseInodePtr& fuse_inode, const client::OpenFilePtr& file,
                                    nfs::ByteRange read);
  void discard_copies(client::NodeId nodeid, nfs::ByteRange range);
  void expire_if_outdated(FuseInode& fuse_inode);

  void arm_poll();
  client::Async<void> poll(client::Interruption* interruption);

  Scheduler& scheduler_;
  client::AttributeRevalidator& attributes_;
  client::FileReader& reader_;
  Kernel& kernel_;
  FuseInodeTable& fuse_inodes_;
  BackgroundTasks& background_;
  Readahead readahead_;
  PartialPages partial_pages_;
  LastPage last_page_{kernel_, background_, partial_pages_.page_size()};
  PageRevalidator revalidator_;
  std::unordered_set<FuseInodePtr> open_;
  unsigned held_replies_ = 0;
  bool polling_ = false;
  Timer poll_timer_;
};

}  // namespace rpcrdma::mount
