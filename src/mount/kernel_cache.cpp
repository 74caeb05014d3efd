#include "mount/kernel_cache.hpp"

#include <algorithm>
#include <vector>

namespace rpcrdma::mount {
namespace {

using client::Async;
using client::Interruption;
using client::Pending;
using client::Range;
using Proof = KernelCache::Proof;

constexpr Duration kPollPeriod = std::chrono::seconds(1);
constexpr Duration kPollPeriodAfterFailure = std::chrono::minutes(1);

/// The kernel drops the size in a reply if a write or another reply overtakes it.
constexpr int kMostResizes = 16;

std::uint64_t size_of(const Inode& inode) { return inode.node->attributes().size; }

bool is_revalidating(const Inode& inode) {
  return inode.revalidations_begun != inode.revalidations_ended;
}

void doubt_size(Inode& inode) {
  inode.size_is_known = false;
  ++inode.size_doubts;
}

bool size_is_wrong(const Inode& inode, Proof proof) {
  return inode.size != size_of(inode) || (!inode.size_is_known && proof != Proof::unrefuted);
}

std::optional<Range> suspect_pages(const Inode& inode, Proof proof) {
  const client::DataValidity& data = inode.node->data;
  return size_is_wrong(inode, proof) && data.has_data() ? Range() : data.suspect(proof);
}

bool falls_short(const Inode& inode, Proof proof) {
  return S_ISREG(inode.node->cache.get().mode) &&
         (size_is_wrong(inode, proof) || suspect_pages(inode, proof));
}

/// Whether a new size in a reply could reach pages that somebody is using.
bool is_outdated_in_use(const Inode& inode) {
  return inode.update == Inode::Update::dropping ||
         ((inode.opens > 0 || is_revalidating(inode)) && falls_short(inode, Proof::unrefuted));
}

void note_version(Inode& inode) {
  const std::uint64_t version = inode.node->cache.get().version;
  inode.version_is_known &= std::exchange(inode.version, version) == version;
  inode.shows_set_id |= (inode.node->cache.get().mode & (S_ISUID | S_ISGID)) != 0;
}

}  // namespace

KernelCache::KernelCache(Scheduler& scheduler, client::FileSystem& files, Kernel& kernel,
                         InodeTable& inodes, Background& background)
    : scheduler_(scheduler),
      files_(files),
      kernel_(kernel),
      inodes_(inodes),
      background_(background),
      read_ahead_(scheduler, files, background),
      revalidated_(scheduler),
      poll_timer_(scheduler) {}

/// The kernel would take the size first and drop its pages after, and in between a reader would
/// find zeroes past the old end. So a file that is in use is left to catch_up().
Duration KernelCache::describe(const client::Node& node) {
  if (const InodePtr inode = inodes_.find(node.id)) {
    // With no attribute cache, the kernel drops the pages by itself at each new time.
    inode->dropped_unlocked |=
        inode->write_opens > 0 && inode->version != node.cache.get().version && !node.cache.fresh();
    note_version(*inode);
    if (is_outdated_in_use(*inode)) {
      kernel_.expire_attributes(node.id);
      return Duration::zero();
    }
    if (inode->size != size_of(*inode)) {
      inode->size = size_of(*inode);
      doubt_size(*inode);
    }
    if (inode->direct_opens > 0) {
      return Duration::zero();
    }
  }
  return client::FileSystem::attributes_valid_for(node);
}

std::uint64_t KernelCache::describe_alias(Inode& inode) {
  inode.version_is_known = false;
  if (inode.update != Inode::Update::resizing) {
    kernel_.expire_attributes(inode.node->id);
  }
  return inode.size;
}

/// The kernel is sure to take this size, but not to have done so when the next open comes.
Duration KernelCache::describe_change(Inode& inode, std::optional<std::uint64_t> new_size) {
  if (new_size.value_or(inode.size) != size_of(inode)) {
    doubt_size(inode);
    inode.node->data.invalidate();
  }
  inode.size = size_of(inode);
  note_version(inode);
  return is_outdated_in_use(inode) || inode.direct_opens > 0
             ? Duration::zero()
             : client::FileSystem::attributes_valid_for(*inode.node);
}

Pending<void> KernelCache::catch_up(Interruption* interruption, const InodePtr& inode) {
  if (inode->opens == 0) {
    co_return {};
  }
  if (inode->write_opens > 0) {
    const auto done = co_await revalidate(interruption, inode, Proof::unrefuted, kLockTimeout);
    if (done || done.error().number != ETIMEDOUT) {
      co_return done;
    }
  }
  co_return co_await catch_up_unlocked(interruption, inode, Proof::unrefuted);
}

Pending<void> KernelCache::catch_up_unlocked(Interruption* interruption, InodePtr inode,
                                             Proof proof) {
  if (inode->update == Inode::Update::none && !falls_short(*inode, proof)) {
    co_return {};
  }
  co_return co_await background_.await(interruption, update(inode, proof, InodeLock::free));
}

Pending<void> KernelCache::prepare_create(Interruption* interruption, const InodePtr& inode,
                                          const client::OpenFile& file, pid_t user) {
  inode->opener = file.opener;
  inode->user = user;
  return catch_up_unlocked(interruption, inode, Proof::open);
}

Pending<void> KernelCache::prepare_open(Interruption* interruption, const InodePtr& inode,
                                        const client::OpenFile& file, pid_t user) {
  inode->opener = file.opener;
  inode->user = user;
  const auto done = co_await revalidate(interruption, inode, Proof::open);
  expire_if_outdated(*inode);
  co_return done;
}

void KernelCache::expire_if_outdated(Inode& inode) {
  note_version(inode);
  if (!std::exchange(inode.version_is_known, true)) {
    kernel_.expire_attributes(inode.node->id);
  }
}

/// After a write the kernel asks again for the size and the times, but not for the mode.
void KernelCache::note_write_accepted(Inode& inode) {
  if (std::exchange(inode.shows_set_id, false)) {
    kernel_.expire_attributes(inode.node->id);
  }
}

void KernelCache::opened(const InodePtr& inode, const client::OpenFile& file, pid_t user) {
  inode->opener = file.opener;
  inode->user = user;
  inode->write_opens += file.writable ? 1U : 0U;
  if (inode->opens++ == 0) {
    open_.insert(inode);
    arm_poll();
  }
}

void KernelCache::closed(const InodePtr& inode, const client::OpenFile& file, bool was_direct) {
  inode->write_opens -= file.writable ? 1U : 0U;
  inode->direct_opens -= was_direct ? 1U : 0U;
  if (--inode->opens == 0) {
    read_ahead_.discard(inode->node->id);
    open_.erase(inode);
  }
}

void KernelCache::note_direct_open(Inode& inode) {
  if (inode.direct_opens++ == 0) {
    kernel_.expire_attributes(inode.node->id);
  }
}

Pending<void> KernelCache::await_quiet(Interruption* interruption, const Inode& inode) {
  const std::uint32_t begun = inode.revalidations_begun;
  while (is_revalidating(inode) && inode.revalidations_begun == begun) {
    if (client::interrupted(interruption)) {
      co_return client::Failure{EINTR};
    }
    co_await revalidated_.wait(interruption);
  }
  co_return {};
}

Pending<Buffer> KernelCache::read_pages(Interruption* interruption, const InodePtr& inode,
                                        const client::OpenFilePtr& file, Range range) {
  client::Node& node = *inode->node;
  const Range in_file{range.begin, std::min(range.end, size_of(*inode))};
  if (const auto written = partial_pages_.read(node.id, in_file);
      written && !file->lost_lock && inode->size == size_of(*inode)) {
    co_return Buffer::copy_of(*written);
  }
  const std::uint64_t expected_end = std::min(range.end, inode->size);
  node.data.fetched(range);
  auto data = co_await read_ahead_.read(interruption, file, range);
  // The kernel takes a short READ for the new end of the file, unless it was overtaken.
  if (data && range.begin + data->size() < std::min(expected_end, inode->size) &&
      range.begin < expected_end) {
    repair(inode);
  }
  co_return data;
}

Pending<Buffer> KernelCache::read_direct(Interruption* interruption, const InodePtr& inode,
                                         client::OpenFile& file, Range range) {
  const std::uint64_t expected_end = std::min(range.end, inode->size);
  auto data = co_await files_.read(interruption, file, range.begin, range.end - range.begin);
  // The kernel takes the rest from its pages, up to its own size.
  if (data && range.begin + data->size() < std::min(expected_end, inode->size)) {
    data = Buffer::copy_of(data->bytes());  // A reply's memory is not ours to keep while we wait.
    repair(inode);
    (void)co_await revalidate(interruption, inode, Proof::open, kDirectTimeout);
  }
  co_return data;
}

void KernelCache::note_pages_written(Inode& inode, std::uint64_t offset,
                                     std::span<const std::byte> data) {
  const Range range{offset, offset + data.size()};
  inode.node->data.written(range, partial_pages_.page_size());
  read_ahead_.discard(inode.node->id, range);
  partial_pages_.write(inode.node->id, offset, data);
}

bool KernelCache::may_lack_write(Inode& inode, Range range) const {
  range.begin -= range.begin % partial_pages_.page_size();
  const bool dropped = std::exchange(inode.dropped_unlocked, false) || inode.unlocked_drops > 0;
  return dropped && inode.node->data.may_have_fetched(range);
}

/// The writer has the inode's lock, and may have that of a last page which it does not fill.
Async<void> KernelCache::drop_written(Interruption* interruption, InodePtr inode, Range range) {
  const bool fills_last_page = range.end % partial_pages_.page_size() == 0;
  inode->node->data.invalidate();
  const auto done =
      co_await background_.await(interruption, update(inode, Proof::unrefuted, InodeLock::free),
                                 fills_last_page ? kDirectTimeout : kLockTimeout);
  inode->dropped_unlocked &= !done;
}

/// A size that is being raised would arrive after the reply, and undo it.
Async<void> KernelCache::prepare_truncation(Interruption* interruption, Inode& inode) {
  discard_copies(inode.node->id, {});
  const TimePoint deadline = scheduler_.now() + kDirectTimeout;
  while (inode.update == Inode::Update::raising && scheduler_.now() < deadline &&
         !client::interrupted(interruption)) {
    co_await revalidated_.wait(interruption, deadline - scheduler_.now());
  }
}

void KernelCache::note_bypass(Inode& inode, Range range) { discard_copies(inode.node->id, range); }

/// The kernel drops the pages before a direct write, and not always after.
Pending<void> KernelCache::drop_refetched(Interruption* interruption, const InodePtr& inode,
                                          Range range) {
  range.begin -= range.begin % partial_pages_.page_size();
  if (inode->update == Inode::Update::none && !inode->node->data.may_have_fetched(range)) {
    co_return {};
  }
  // The inode's lock may be free by now, and then other pages go without it.
  inode->node->data.invalidate();
  co_return co_await background_.await(
      interruption, update(inode, Proof::unrefuted, InodeLock::free), kDirectTimeout);
}

void KernelCache::note_growth(Inode& inode, std::uint64_t end) {
  inode.size = std::max(inode.size, end);
}

void KernelCache::repair(const InodePtr& inode) {
  doubt_size(*inode);
  inode->node->data.invalidate();
  inode->node->cache.distrust();
  discard_copies(inode->node->id, {});
  background_.spawn([this, inode](Interruption* stop) -> Async<void> {
    (void)co_await revalidate(stop, inode, Proof::open);
  });
}

void KernelCache::forget(client::Node& node) {
  discard_copies(node.id, {});
  node.data.dropped({});
}

void KernelCache::discard_copies(client::NodeId node, Range range) {
  read_ahead_.discard(node, range);
  partial_pages_.discard(node, range);
}

/// One that is under way may have begun before the caller's attributes came, so it does not count.
Pending<void> KernelCache::revalidate(Interruption* interruption, InodePtr inode, Proof proof,
                                      std::optional<Duration> timeout) {
  const TimePoint began = scheduler_.now();
  const std::uint32_t earlier = inode->revalidations_begun;
  const auto has_had_one = [&] {
    return static_cast<std::int32_t>(inode->revalidations_ended - earlier) > 0;
  };
  inode->wanted = std::max(inode->wanted, proof);
  while (!has_had_one()) {
    if (!is_revalidating(*inode)) {
      if (inode->update == Inode::Update::none && !falls_short(*inode, inode->wanted)) {
        inode->wanted = Proof::unrefuted;
        break;
      }
      begin_revalidation(inode);
      continue;
    }
    const auto left = timeout ? std::optional(began + *timeout - scheduler_.now()) : std::nullopt;
    if (client::interrupted(interruption) || (left && *left <= Duration::zero())) {
      co_return client::Failure{client::interrupted(interruption) ? EINTR : ETIMEDOUT};
    }
    co_await revalidated_.wait(interruption, left);
  }
  co_return {};
}

void KernelCache::begin_revalidation(const InodePtr& inode) {
  ++inode->revalidations_begun;
  inode->proving = std::exchange(inode->wanted, Proof::unrefuted);
  inode->was_locked = false;
  background_.spawn([this, inode](Interruption* stop) { return run_revalidation(stop, inode); });
}

Async<void> KernelCache::run_revalidation(Interruption* interruption, InodePtr inode) {
  client::Node& node = *inode->node;
  // Reads see uncommitted data in place of the server's, which another client has changed since.
  if (node.data.suspect(Proof::unrefuted)) {
    (void)co_await node.make_stable(interruption);
  }
  const auto sized = co_await know_size(interruption, *inode);
  if (sized && (inode->write_opens > 0 || size_is_wrong(*inode, Proof::open))) {
    co_await kernel_.lock_inode(node.id, inode->user);
  }
  if (!inode->was_locked) {
    co_await update(inode, inode->proving, InodeLock::free);
  }
  ++inode->revalidations_ended;
  revalidated_.notify_all();
}

/// A size that is too small would cost the kernel pages that were changed through a mapping.
Pending<void> KernelCache::know_size(Interruption* interruption, Inode& inode) {
  if (!inode.node->cache.invalidated()) {
    co_return {};
  }
  const client::Caller caller{.credentials = inode.opener->credentials,
                              .interruption = interruption};
  co_return co_await files_.refresh_size(caller, *inode.node);
}

Pending<void> KernelCache::on_inode_locked(Interruption* interruption, InodePtr inode) {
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
Async<void> KernelCache::update(InodePtr inode, Proof proof, InodeLock lock) {
  client::Node& node = *inode->node;
  while (inode->update != Inode::Update::none) {
    co_await revalidated_.wait(nullptr);
  }
  std::optional<Range> pages = suspect_pages(*inode, proof);
  const bool resizes = size_is_wrong(*inode, Proof::open);
  const std::uint32_t unlocked = lock == InodeLock::free && (pages || resizes) ? 1 : 0;
  inode->unlocked_drops += unlocked;
  inode->update = Inode::Update::dropping;
  if (resizes) {
    inode->size = size_of(*inode);
    doubt_size(*inode);
  }
  if (pages) {
    pages = inode->opens > 0 ? Range() : *pages;
    node.data.dropped(*pages);
    discard_copies(node.id, *pages);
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
  revalidated_.notify_all();
}

/// At least the range.
Async<void> KernelCache::drop_pages(InodePtr inode, Range range) {
  bool dropped = false;
  if (inode->opens > 0) {
    dropped = co_await kernel_.drop_all_pages(inode->node->id, inode->user);
  }
  if (!dropped) {
    co_await kernel_.drop_pages(inode->node->id, range);
  }
}

/// Once older replies are void and the kernel is seen to have the size, only a reply that differs
/// can change it.
Async<void> KernelCache::resize(Inode& inode) {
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

Async<void> KernelCache::write_back(Interruption* interruption, client::Node& node, InodeLock lock,
                                    pid_t user) {
  if (const InodePtr inode = inodes_.find(node.id);
      inode && (node.data.has_data() || inode->update != Inode::Update::none)) {
    inode->user = user != 0 ? user : inode->user;
    (void)co_await background_.await(interruption, write_pages_back(inode, lock));
  }
}

Async<void> KernelCache::write_pages_back(InodePtr inode, InodeLock lock) {
  if (lock == InodeLock::free) {
    const bool written = co_await kernel_.write_back(inode->node->id, inode->user);
    if (written) {
      co_return;
    }
  }
  const Range all;
  const std::uint32_t unlocked = lock == InodeLock::free ? 1 : 0;
  inode->unlocked_drops += unlocked;
  co_await drop_pages(inode, all);
  inode->unlocked_drops -= unlocked;
  inode->dropped_unlocked |= unlocked > 0;
}

Async<void> KernelCache::revalidate(client::Node& node, pid_t user) {
  if (const InodePtr inode = inodes_.find(node.id)) {
    inode->user = user;
    (void)co_await revalidate(nullptr, inode, Proof::lock);
    expire_if_outdated(*inode);
  }
}

void KernelCache::invalidate(client::Node& node) {
  // The caller is the protocol, which must not be called back.
  if (InodePtr inode = inodes_.find(node.id); inode && inode->opens > 0) {
    node.data.invalidate();
    background_.spawn([this, inode](Interruption* stop) -> Async<void> {
      client::Condition never(scheduler_);
      co_await never.wait(stop, Duration::zero());
      repair(inode);
    });
  }
}

void KernelCache::arm_poll() {
  if (!polling_ && !poll_timer_.armed() && !open_.empty() && !background_.interrupted()) {
    poll_timer_.start(kPollPeriod, [this] {
      background_.spawn([this](Interruption* stop) { return poll(stop); });
    });
  }
}

/// The kernel reads its pages without a word to us, so whoever keeps a file open would never see
/// another client's change. The attributes of such files are renewed as they expire.
Async<void> KernelCache::poll(Interruption* interruption) {
  polling_ = true;
  const std::vector<InodePtr> open(open_.begin(), open_.end());
  for (const InodePtr& inode : open) {
    client::Node& node = *inode->node;
    if (inode->opens == 0 || !node.data.has_data() || scheduler_.now() < inode->next_poll ||
        client::interrupted(interruption)) {
      continue;
    }
    // The replies to writes bring attributes.
    if (!node.writes || node.writes->bytes() == 0) {
      const client::Caller caller{.credentials = inode->opener->credentials,
                                  .interruption = interruption};
      const auto fresh = co_await files_.refresh_size(caller, node);
      inode->next_poll = scheduler_.now() + (fresh ? Duration::zero() : kPollPeriodAfterFailure);
    }
    if (inode->opens > 0 && !is_revalidating(*inode) && falls_short(*inode, Proof::unrefuted)) {
      begin_revalidation(inode);
    }
  }
  polling_ = false;
  arm_poll();
}

}  // namespace rpcrdma::mount
