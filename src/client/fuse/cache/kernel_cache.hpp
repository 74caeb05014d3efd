#pragma once

// This directory owns our record of what the kernel caches (inodes, dentries, sizes and pages), and
// the data that is read ahead for it. Everything runs on the mount's event loop. It may call
// client::FileSystem's parts and the Kernel.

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

/// Keeps the kernel's page cache and size of each regular file consistent with the client's Inode.
///
/// The handlers in fuse/ops report here every request and reply that affects pages or size. From
/// those reports this class tracks what the kernel is sure to have, in FuseInode. When the kernel's
/// copy may be stale, the PageRevalidator corrects it.
class KernelCache final : public client::PageCache {
 public:
  using CoherenceLevel = client::DataValidity::CoherenceLevel;

  /// How long a request waits for the inode's lock when its own system call may be holding that
  /// lock.
  static constexpr Duration kLockTimeout = std::chrono::milliseconds(20);

  /// FUSE's `max_background`: readahead and direct I/O requests at a time. The kernel's default of
  /// 12 cannot fill a link.
  static constexpr unsigned kMaxBackground = 128;

  KernelCache(Scheduler& scheduler, client::FileSystem& files, Kernel& kernel,
              FuseInodeTable& fuse_inodes, BackgroundTasks& background);

  // Attributes.

  /// Call it just before each LOOKUP, READDIRPLUS, GETATTR or CREATE reply that carries the inode's
  /// attributes. Returns the reply's attribute timeout.
  Duration report_attributes(const client::Inode& inode);

  /// The same for a reply about an alias, whose attribute timeout is always zero. Returns the size
  /// to put in the reply.
  std::uint64_t report_alias_size(FuseInode& fuse_inode);

  /// The same for a SETATTR. `new_size` is the size that the request asked for.
  Duration report_setattr(FuseInode& fuse_inode, std::optional<std::uint64_t> new_size);

  /// Await it before a GETATTR's reply. A process that is shown a new size or time must then read
  /// the new data, so stale pages are dropped first.
  client::AsyncResult<void> revalidate_for_getattr(client::Interruption* interruption,
                                                   const FuseInodePtr& fuse_inode, pid_t thread);

  // Opens.

  /// Close-to-open for the page cache. Await it before an OPEN's reply: it revalidates the kernel's
  /// pages and size against the attributes that the open has fetched.
  client::AsyncResult<void> prepare_open(client::Interruption* interruption,
                                         const FuseInodePtr& fuse_inode,
                                         const client::OpenFile& file, pid_t user);

  /// The same for a CREATE of a file that the kernel already has. A CREATE holds the directory's
  /// lock, which our threads may need, so this does not take the inode's lock through them.
  client::AsyncResult<void> prepare_create(client::Interruption* interruption,
                                           const FuseInodePtr& fuse_inode,
                                           const client::OpenFile& file, pid_t user);
  void opened(const FuseInodePtr& fuse_inode, const client::OpenFile& file, pid_t user);
  void closed(const FuseInodePtr& fuse_inode, const client::OpenFile& file, bool was_direct);

  /// Call it when an open gets O_DIRECT. The kernel ends a direct read at its cached size unless
  /// the attributes have expired, so they get no timeout while such an open exists.
  void note_direct_open(FuseInode& fuse_inode);

  /// Waits for our threads' work on the inode. They keep the mount busy, so close(2) must not
  /// return before they are done.
  client::AsyncResult<void> await_own_threads(client::Interruption* interruption,
                                              const FuseInode& fuse_inode);

  // Data.

  client::AsyncResult<Buffer> read_pages(client::Interruption* interruption,
                                         const FuseInodePtr& fuse_inode,
                                         const client::OpenFilePtr& file, nfs::ByteRange range);
  client::AsyncResult<Buffer> read_direct(client::Interruption* interruption,
                                          const FuseInodePtr& fuse_inode, client::OpenFile& file,
                                          nfs::ByteRange range);

  /// Records that the kernel has these bytes in its pages. Call it as soon as the WRITE arrives.
  void note_pages_written(FuseInode& fuse_inode, std::uint64_t offset,
                          std::span<const std::byte> data);

  /// For a buffered WRITE, before note_pages_written(): whether any of its pages may be up to date,
  /// so that a read would take the new bytes from there.
  bool may_show_write(const FuseInode& fuse_inode, nfs::ByteRange range) const;

  /// For a buffered WRITE, before note_pages_written(): whether its pages may have been dropped
  /// after write(2) copied into them, and then read again without the new bytes. If so, queue the
  /// data and then await drop_written().
  bool may_lack_write(FuseInode& fuse_inode, nfs::ByteRange range) const;
  client::Async<void> drop_written(client::Interruption* interruption, FuseInodePtr fuse_inode,
                                   nfs::ByteRange range);

  /// LastPage::drop() for `part` of a write that ends at `end`.
  client::Async<void> drop_last_page(client::Interruption* interruption, FuseInodePtr fuse_inode,
                                     nfs::ByteRange part, std::uint64_t end);

  /// Await it just before the reply to a SETATTR of the size.
  client::Async<void> prepare_truncation(client::Interruption* interruption, FuseInode& fuse_inode);

  /// Call it before the reply to a direct write, a fallocate or a copy, which bypass the page
  /// cache.
  void note_uncached_write(FuseInode& fuse_inode, nfs::ByteRange range);
  client::AsyncResult<void> drop_refetched(client::Interruption* interruption,
                                           const FuseInodePtr& fuse_inode, nfs::ByteRange range);

  /// Call it before the reply to any write, because a write makes the server clear set-id bits.
  void note_write_accepted(FuseInode& fuse_inode);

  /// Records that the reply which is about to be sent makes the kernel's size at least `end`.
  static void note_growth(FuseInode& fuse_inode, std::uint64_t end);

  /// Call it when the kernel's pages or size may differ from the file, as after a failed write. It
  /// revalidates them in the background.
  void repair(const FuseInodePtr& fuse_inode);

  /// Call it when the last FORGET shows that the kernel has evicted the inode.
  void forget(client::Inode& inode);

  LastPage& last_page() noexcept { return last_page_; }
  PageRevalidator& revalidator() noexcept { return revalidator_; }

  // client::PageCache.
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
  client::SmallFiles& small_files_;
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
