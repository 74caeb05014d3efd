#include "client/fuse/cache/revalidator.hpp"

#include <algorithm>

namespace rpcrdma::mount {
namespace {

using client::Async;
using client::Interruption;
using client::Pending;
using nfs::ByteRange;

/// The kernel drops the size in a reply if a write or another reply overtakes it.
constexpr int kMostResizes = 16;

/// Once the mount has ended, no RELEASE comes.
constexpr Duration kEndPoll = std::chrono::milliseconds(100);

}  // namespace

/// One that is under way may have begun before the caller's attributes came, so it does not count.
Pending<void> Revalidator::revalidate(Interruption* interruption, InodePtr inode, Proof proof,
                                      std::optional<Duration> timeout) {
  const TimePoint began = scheduler_.now();
  const std::uint32_t earlier = inode->revalidations_begun;
  const auto has_had_one = [&] {
    return static_cast<std::int32_t>(inode->revalidations_ended - earlier) > 0;
  };
  inode->wanted = std::max(inode->wanted, proof);
  while (!has_had_one()) {
    if (!inode->is_revalidating()) {
      if (inode->update == Inode::Update::none && !inode->needs_repair &&
          !inode->falls_short(inode->wanted)) {
        inode->wanted = Proof::unrefuted;
        break;
      }
      begin(inode);
      continue;
    }
    const auto left = timeout ? std::optional(began + *timeout - scheduler_.now()) : std::nullopt;
    if (client::interrupted(interruption) || (left && *left <= Duration::zero())) {
      co_return client::Failure{client::interrupted(interruption) ? EINTR : ETIMEDOUT};
    }
    co_await progress_.wait(interruption, left);
  }
  co_return {};
}

Async<void> Revalidator::settle(InodePtr inode) {
  (void)co_await revalidate(nullptr, std::move(inode), Proof::open);
}

void Revalidator::begin(const InodePtr& inode) {
  ++inode->revalidations_begun;
  inode->proving = std::exchange(inode->wanted, Proof::unrefuted);
  inode->was_locked = inode->needs_repair = false;
  background_.spawn([this, inode](Interruption* stop) { return run(stop, inode); });
}

Async<void> Revalidator::run(Interruption* interruption, InodePtr inode) {
  client::Node& node = *inode->node;
  // Reads see uncommitted data in place of the server's, which another client has changed since.
  if (node.data.suspect(Proof::unrefuted)) {
    (void)co_await node.make_stable(interruption);
  }
  const auto sized = co_await know_size(interruption, *inode);
  if (sized && (inode->write_opens > 0 || inode->size_is_wrong(Proof::open))) {
    co_await kernel_.lock_inode(node.id, inode->user);
  }
  if (!inode->was_locked) {
    co_await update(inode, inode->proving, InodeLock::free);
  }
  ++inode->revalidations_ended;
  progress_.notify_all();
}

/// A size that is too small would cost the kernel pages that were changed through a mapping.
Pending<void> Revalidator::know_size(Interruption* interruption, Inode& inode) {
  if (!inode.node->cache.invalidated()) {
    co_return {};
  }
  const client::Caller caller{.credentials = inode.opener->credentials,
                              .interruption = interruption};
  co_return co_await files_.refresh_size(caller, *inode.node);
}

Pending<void> Revalidator::on_inode_locked(Interruption* interruption, InodePtr inode) {
  const auto sized = co_await know_size(interruption, *inode);
  if (!sized) {
    co_return sized;
  }
  co_await update(inode, inode->proving, InodeLock::held);
  inode->size_is_known = true;
  inode->was_locked = true;
  co_return {};
}

/// The pages go first, or a reader could find zeroes past the old end of the last one. For the same
/// reason a size that comes in the meantime is left for the next update.
Async<void> Revalidator::update(InodePtr inode, Proof proof, InodeLock lock) {
  client::Node& node = *inode->node;
  while (inode->update != Inode::Update::none) {
    co_await progress_.wait(nullptr);
  }
  std::optional<ByteRange> pages = inode->suspect_pages(proof);
  const bool resizes = inode->size_is_wrong(Proof::open);
  const std::uint32_t unlocked = lock == InodeLock::free && (pages || resizes) ? 1 : 0;
  inode->unlocked_drops += unlocked;
  inode->update = Inode::Update::dropping;
  if (resizes) {
    inode->size = inode->file_size();
    inode->doubt_size();
  }
  if (pages) {
    pages = inode->opens > 0 ? ByteRange() : *pages;
    node.data.dropped(*pages);
    inode->cached_last_page = *pages == ByteRange() ? std::nullopt : inode->cached_last_page;
    discard_copies_(node.id, *pages);
    co_await drop_pages(inode, *pages);
  }
  // With the lock, the reply would set the size. But the kernel then clears the rest of the last
  // page, under the eyes of any reader.
  if (resizes && (lock == InodeLock::free || inode->opens > 0)) {
    inode->update = Inode::Update::resizing;
    co_await resize(*inode);
  }
  inode->unlocked_drops -= unlocked;
  inode->dropped_unlocked |= unlocked > 0 && inode->write_opens > 0;
  inode->update = Inode::Update::none;
  progress_.notify_all();
}

/// At least the range.
Async<void> Revalidator::drop_pages(InodePtr inode, ByteRange range) {
  bool dropped = false;
  if (inode->opens > 0) {
    dropped = co_await kernel_.drop_all_pages(inode->node->id, inode->user);
  }
  if (!dropped) {
    co_await kernel_.drop_pages(inode->node->id, range);
  }
  if (inode->node->mappable_opens > 0) {
    co_await kernel_.await_requests();
  }
}

/// Once older replies are void and the kernel is seen to have the size, only a reply that differs
/// can change it.
Async<void> Revalidator::resize(Inode& inode) {
  for (int tries = 0; tries < kMostResizes && !inode.size_is_known; ++tries) {
    kernel_.expire_attributes(inode.node->id);
    const std::uint32_t doubts = inode.size_doubts;
    const auto size = co_await kernel_.read_size(inode.node->id, inode.user);
    if (!size) {
      break;
    }
    inode.size_is_known = *size == inode.size && doubts == inode.size_doubts;
  }
  if (!inode.size_is_known) {
    inode.update = Inode::Update::raising;
    co_await kernel_.raise_size(inode.node->id, inode.size);
  }
}

Async<void> Revalidator::write_back(InodePtr inode, InodeLock lock) {
  if (lock == InodeLock::free) {
    const bool written = co_await kernel_.write_back(inode->node->id, inode->user);
    if (written) {
      co_return;
    }
  } else {
    const bool started = co_await kernel_.start_write_back(inode->node->id, inode->user);
    const std::uint64_t opened = inode->alias_opens;
    while (started && inode->alias_releases < opened && !background_.interrupted()) {
      co_await progress_.wait(nullptr, kEndPoll);
    }
    if (started) {
      co_return;
    }
  }
  const ByteRange all;
  const std::uint32_t unlocked = lock == InodeLock::free ? 1 : 0;
  inode->unlocked_drops += unlocked;
  co_await drop_pages(inode, all);
  inode->unlocked_drops -= unlocked;
  inode->dropped_unlocked |= unlocked > 0;
}

}  // namespace rpcrdma::mount
