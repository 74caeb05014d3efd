#include "client/fuse/cache/page_revalidator.hpp"

#include <algorithm>

namespace rpcrdma::mount {
namespace {

using client::Async;
using client::AsyncResult;
using client::Interruption;
using nfs::ByteRange;

/// The kernel ignores the size in a reply that a write or another reply has overtaken, so the size
/// may have to be sent several times.
constexpr int kMaxResizes = 16;

/// No RELEASE comes once the mount has ended, so a wait for one checks for the end this often.
constexpr Duration kEndPoll = std::chrono::milliseconds(100);

}  // namespace

/// A revalidation that is already running may have begun before the caller's attributes arrived, so
/// the caller waits for the next one.
AsyncResult<void> PageRevalidator::revalidate(Interruption* interruption, FuseInodePtr fuse_inode,
                                              CoherenceLevel level,
                                              std::optional<Duration> timeout) {
  const TimePoint began = scheduler_.now();
  const std::uint32_t earlier = fuse_inode->revalidations_begun;
  const auto one_has_completed = [&] {
    return static_cast<std::int32_t>(fuse_inode->revalidations_ended - earlier) > 0;
  };
  fuse_inode->wanted = std::max(fuse_inode->wanted, level);
  while (!one_has_completed()) {
    if (!fuse_inode->is_revalidating()) {
      if (fuse_inode->update == FuseInode::Update::none && !fuse_inode->needs_repair &&
          !fuse_inode->needs_revalidation(fuse_inode->wanted)) {
        fuse_inode->wanted = CoherenceLevel::relaxed;
        break;
      }
      begin(fuse_inode);
      continue;
    }
    const auto left = timeout ? std::optional(began + *timeout - scheduler_.now()) : std::nullopt;
    if (client::interrupted(interruption) || (left && *left <= Duration::zero())) {
      co_return client::FileError{client::interrupted(interruption) ? EINTR : ETIMEDOUT};
    }
    co_await progress_.wait(interruption, left);
  }
  co_return {};
}

Async<void> PageRevalidator::revalidate_fully(FuseInodePtr fuse_inode) {
  (void)co_await revalidate(nullptr, std::move(fuse_inode), CoherenceLevel::close_to_open);
}

void PageRevalidator::begin(const FuseInodePtr& fuse_inode) {
  ++fuse_inode->revalidations_begun;
  fuse_inode->running_level = std::exchange(fuse_inode->wanted, CoherenceLevel::relaxed);
  fuse_inode->was_locked = fuse_inode->needs_repair = false;
  background_.spawn([this, fuse_inode](Interruption* stop) { return run(stop, fuse_inode); });
}

Async<void> PageRevalidator::run(Interruption* interruption, FuseInodePtr fuse_inode) {
  client::Inode& inode = *fuse_inode->inode;
  // Another client has changed the file. Commit our data first, because reads show uncommitted data
  // in place of the server's.
  if (inode.data.stale_range(CoherenceLevel::relaxed)) {
    (void)co_await inode.make_stable(interruption);
  }
  const auto sized = co_await ensure_size_is_cached(interruption, *fuse_inode);
  if (sized &&
      (fuse_inode->write_opens > 0 || fuse_inode->size_is_wrong(CoherenceLevel::close_to_open))) {
    co_await kernel_.lock_inode(inode.nodeid, fuse_inode->user);
  }
  if (fuse_inode->update == FuseInode::Update::settling) {
    fuse_inode->update = FuseInode::Update::none;
  }
  if (!fuse_inode->was_locked) {
    co_await update(fuse_inode, fuse_inode->running_level, InodeLock::free);
  }
  ++fuse_inode->revalidations_ended;
  progress_.notify_all();
}

/// Fetches the size if the cached one is invalid. Given too small a size, the kernel would discard
/// pages that were changed through a mapping.
AsyncResult<void> PageRevalidator::ensure_size_is_cached(Interruption* interruption,
                                                         FuseInode& fuse_inode) {
  if (!fuse_inode.inode->cache.invalidated()) {
    co_return {};
  }
  const client::Caller caller{.credentials = fuse_inode.opener->credentials,
                              .interruption = interruption};
  co_return co_await attributes_.revalidate_size(caller, *fuse_inode.inode);
}

AsyncResult<void> PageRevalidator::on_inode_locked(Interruption* interruption,
                                                   FuseInodePtr fuse_inode) {
  const auto sized = co_await ensure_size_is_cached(interruption, *fuse_inode);
  if (!sized) {
    co_return sized;
  }
  co_await update(fuse_inode, fuse_inode->running_level, InodeLock::held);
  while (fuse_inode->update != FuseInode::Update::none) {
    co_await progress_.wait(nullptr);
  }
  if (fuse_inode->is_revalidating()) {
    fuse_inode->update = FuseInode::Update::settling;
  }
  fuse_inode->size_is_known = true;
  fuse_inode->was_locked = true;
  co_return {};
}

/// The pages are dropped before the size is set, or a reader could find zeroes past the old end of
/// the last page. For the same reason, a size that arrives meanwhile is left for the next update.
Async<void> PageRevalidator::update(FuseInodePtr fuse_inode, CoherenceLevel level, InodeLock lock) {
  client::Inode& inode = *fuse_inode->inode;
  while (fuse_inode->update != FuseInode::Update::none) {
    co_await progress_.wait(nullptr);
  }
  std::optional<ByteRange> pages = fuse_inode->stale_pages(level);
  const bool resizes = fuse_inode->size_is_wrong(CoherenceLevel::close_to_open);
  const std::uint32_t unlocked = lock == InodeLock::free && (pages || resizes) ? 1 : 0;
  fuse_inode->unlocked_drops += unlocked;
  fuse_inode->update = FuseInode::Update::dropping;
  if (resizes) {
    fuse_inode->size = fuse_inode->file_size();
    fuse_inode->invalidate_size();
  }
  if (pages) {
    pages = fuse_inode->opens > 0 ? ByteRange() : *pages;
    inode.data.dropped(*pages);
    fuse_inode->cached_last_page =
        *pages == ByteRange() ? std::nullopt : fuse_inode->cached_last_page;
    discard_copies_(inode.nodeid, *pages);
    co_await drop_pages(fuse_inode, *pages);
  }
  // With the lock held, the SETATTR's reply would set the size. But the kernel then zeroes the rest
  // of the last page, which a reader could see. So an open file gets its size here instead.
  if (resizes && (lock == InodeLock::free || fuse_inode->opens > 0)) {
    fuse_inode->update = FuseInode::Update::resizing;
    co_await resize(*fuse_inode);
  }
  fuse_inode->unlocked_drops -= unlocked;
  fuse_inode->dropped_unlocked |= unlocked > 0 && fuse_inode->write_opens > 0;
  fuse_inode->update = FuseInode::Update::none;
  progress_.notify_all();
}

/// Drops at least the range, and perhaps the whole file.
Async<void> PageRevalidator::drop_pages(FuseInodePtr fuse_inode, ByteRange range) {
  bool dropped = false;
  if (fuse_inode->opens > 0) {
    dropped = co_await kernel_.drop_all_pages(fuse_inode->inode->nodeid, fuse_inode->user);
  }
  if (!dropped) {
    co_await kernel_.drop_pages(fuse_inode->inode->nodeid, range);
  }
  if (fuse_inode->inode->mappable_opens > 0) {
    co_await kernel_.await_requests();
  }
}

/// Expiring the attributes makes the kernel ignore older replies. If it is then seen to have the
/// right size, only a later reply with another size can change that.
Async<void> PageRevalidator::resize(FuseInode& fuse_inode) {
  for (int tries = 0; tries < kMaxResizes && !fuse_inode.size_is_known; ++tries) {
    kernel_.expire_attributes(fuse_inode.inode->nodeid);
    const std::uint32_t invalidations = fuse_inode.size_invalidations;
    const auto size = co_await kernel_.read_size(fuse_inode.inode->nodeid, fuse_inode.user);
    if (!size) {
      break;
    }
    fuse_inode.size_is_known =
        *size == fuse_inode.size && invalidations == fuse_inode.size_invalidations;
  }
  if (!fuse_inode.size_is_known) {
    fuse_inode.update = FuseInode::Update::raising;
    co_await kernel_.raise_size(fuse_inode.inode->nodeid, fuse_inode.size);
  }
}

Async<void> PageRevalidator::write_back(FuseInodePtr fuse_inode, InodeLock lock) {
  if (lock == InodeLock::free) {
    const bool written = co_await kernel_.write_back(fuse_inode->inode->nodeid, fuse_inode->user);
    if (written) {
      co_return;
    }
  } else {
    const bool started =
        co_await kernel_.start_write_back(fuse_inode->inode->nodeid, fuse_inode->user);
    const std::uint64_t opened = fuse_inode->alias_opens;
    while (started && fuse_inode->alias_releases < opened && !background_.interrupted()) {
      co_await progress_.wait(nullptr, kEndPoll);
    }
    if (started) {
      co_return;
    }
  }
  const ByteRange all;
  const std::uint32_t unlocked = lock == InodeLock::free ? 1 : 0;
  fuse_inode->unlocked_drops += unlocked;
  co_await drop_pages(fuse_inode, all);
  fuse_inode->unlocked_drops -= unlocked;
  fuse_inode->dropped_unlocked |= unlocked > 0;
}

}  // namespace rpcrdma::mount
