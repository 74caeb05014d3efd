#pragma once

#include <optional>

#include "client/fuse/background_tasks.hpp"
#include "client/fuse/cache/fuse_inode.hpp"
#include "client/fuse/kernel/kernel.hpp"
#include "client/inode/attribute_revalidator.hpp"

namespace rpcrdma::mount {

/// Makes the kernel's pages and size of a regular file those of its node.
///
/// Faults, splices and appends go by the kernel's size and never ask for a newer one, and an open's
/// reply cannot carry one. So before an open or a lock is granted, what is in doubt is set right:
/// a thread of ours takes the inode's lock with a SETATTR, the pages are dropped while it waits,
/// and the reply sets the size. The lock matters for the pages too. write(2) copies into a page
/// before it tells us, so a page that was dropped and read again in between would lack that write.
///
/// Where the lock cannot be had, as on a read-only mount, the pages are dropped without it, and the
/// size is sent and then read back until the kernel has it.
class PageRevalidator {
 public:
  using CoherenceLevel = client::DataValidity::CoherenceLevel;
  using InodeLock = client::PageCache::InodeLock;

  /// `discard_copies` hears of pages that are about to be dropped.
  PageRevalidator(Scheduler& scheduler, client::AttributeRevalidator& attributes, Kernel& kernel,
                  BackgroundTasks& background,
                  Function<void(client::NodeId, nfs::ByteRange)> discard_copies)
      : scheduler_(scheduler),
        attributes_(attributes),
        kernel_(kernel),
        background_(background),
        discard_copies_(std::move(discard_copies)),
        progress_(scheduler) {}

  /// Ends once the kernel's copy meets `level`, by the attributes that the node has now. It may
  /// need the inode's lock. After a timeout or an interruption, the work goes on.
  client::AsyncResult<void> revalidate(client::Interruption* interruption, FuseInodePtr fuse_inode,
                                       CoherenceLevel level,
                                       std::optional<Duration> timeout = std::nullopt);

  /// The same for CoherenceLevel::open, with no way to end it sooner.
  client::Async<void> revalidate_fully(FuseInodePtr fuse_inode);

  /// Starts that, for an inode that is not being revalidated, and does not wait.
  void begin(const FuseInodePtr& fuse_inode);

  /// The part that does not take the inode's lock. Await it to its end.
  client::Async<void> update(FuseInodePtr fuse_inode, CoherenceLevel level, InodeLock lock);

  /// As PageCache::write_back. Await it to its end.
  client::Async<void> write_back(FuseInodePtr fuse_inode, InodeLock lock);

  /// For the SETATTR of Kernel::lock_inode. Reply with FuseInode::size as soon as it ends.
  client::AsyncResult<void> on_inode_locked(client::Interruption* interruption,
                                            FuseInodePtr fuse_inode);

  /// Notified whenever work on an inode ends.
  client::Condition& progress() noexcept { return progress_; }

 private:
  client::Async<void> run(client::Interruption* interruption, FuseInodePtr fuse_inode);
  client::AsyncResult<void> ensure_size_is_cached(client::Interruption* interruption,
                                                  FuseInode& fuse_inode);
  client::Async<void> drop_pages(FuseInodePtr fuse_inode, nfs::ByteRange range);
  client::Async<void> resize(FuseInode& fuse_inode);

  Scheduler& scheduler_;
  client::AttributeRevalidator& attributes_;
  Kernel& kernel_;
  BackgroundTasks& background_;
  Function<void(client::NodeId, nfs::ByteRange)> discard_copies_;
  client::Condition progress_;
};

}  // namespace rpcrdma::mount
