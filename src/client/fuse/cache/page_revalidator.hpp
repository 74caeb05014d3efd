#pragma once

#include <optional>

#include "client/fuse/background_tasks.hpp"
#include "client/fuse/cache/fuse_inode.hpp"
#include "client/fuse/kernel/kernel.hpp"
#include "client/inode/attribute_revalidator.hpp"

namespace rpcrdma::mount {

/// Revalidates the kernel's pages and size of a regular file against the client's Inode.
///
/// Page faults, splices and appends use the kernel's cached size and never ask for a newer one, and
/// an OPEN's reply cannot carry a size. So a stale copy is corrected before an open or a lock is
/// granted. One of our threads takes the inode's lock by causing a SETATTR. We drop the pages while
/// that request waits, and its reply sets the size.
///
/// The lock also protects the pages. write(2) copies into a page before it sends us the WRITE, so a
/// page that was dropped and read again in between would lack that write.
///
/// If the lock cannot be taken, as on a read-only mount, the pages are dropped without it. The size
/// is then sent and read back until the kernel has it.
class PageRevalidator {
 public:
  using CoherenceLevel = client::DataValidity::CoherenceLevel;
  using InodeLock = client::PageCache::InodeLock;

  /// `discard_copies` is called for pages that are about to be dropped.
  PageRevalidator(Scheduler& scheduler, client::AttributeRevalidator& attributes, Kernel& kernel,
                  BackgroundTasks& background,
                  Function<void(client::NodeId, nfs::ByteRange)> discard_copies)
      : scheduler_(scheduler),
        attributes_(attributes),
        kernel_(kernel),
        background_(background),
        discard_copies_(std::move(discard_copies)),
        progress_(scheduler) {}

  /// Ends once the kernel's copy meets `level`, judged by the inode's present attributes. It may
  /// need the inode's lock. A timeout or an interruption ends only the wait, and the work goes on.
  client::AsyncResult<void> revalidate(client::Interruption* interruption, FuseInodePtr fuse_inode,
                                       CoherenceLevel level,
                                       std::optional<Duration> timeout = std::nullopt);

  /// The same for CoherenceLevel::close_to_open, with no timeout and no interruption.
  client::Async<void> revalidate_fully(FuseInodePtr fuse_inode);

  /// Starts a revalidation and does not wait. None may be running for the inode.
  void begin(const FuseInodePtr& fuse_inode);

  /// Drops the stale pages and sets the size, without taking the inode's lock. Await it to its end.
  client::Async<void> update(FuseInodePtr fuse_inode, CoherenceLevel level, InodeLock lock);

  /// As PageCache::write_back. Await it to its end.
  client::Async<void> write_back(FuseInodePtr fuse_inode, InodeLock lock);

  /// Handles the SETATTR that Kernel::lock_inode() causes. Reply with FuseInode::size as soon as
  /// this ends.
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
