#include "client/fuse/cache/kernel_cache.hpp"

#include <algorithm>
#include <vector>

namespace rpcrdma::mount {
namespace {

using client::Async;
using client::Interruption;
using client::Pending;
using nfs::ByteRange;
using Proof = KernelCache::Proof;

constexpr Duration kPollPeriod = std::chrono::seconds(1);
constexpr Duration kPollPeriodAfterFailure = std::chrono::minutes(1);

/// How long a reply waits for work in the kernel that may itself be waiting for that reply, and for
/// work that is not known to. The second only keeps an unforeseen cycle from being a hang.
constexpr Duration kCycleTimeout = std::chrono::seconds(1);
constexpr Duration kLongestHold = std::chrono::seconds(30);

/// Whether a new size in a reply could reach pages that somebody is using.
bool is_outdated_in_use(const Inode& inode) {
  return inode.update == Inode::Update::dropping ||
         ((inode.opens > 0 || inode.is_revalidating()) && inode.falls_short(Proof::unrefuted));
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
      revalidator_(scheduler, files, kernel, background,
                   [this](client::NodeId node, ByteRange range) { discard_copies(node, range); }),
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
    if (inode->size != inode->file_size()) {
      inode->size = inode->file_size();
      inode->doubt_size();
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
  if (new_size.value_or(inode.size) != inode.file_size()) {
    inode.doubt_size();
    inode.node->data.invalidate();
  }
  if (std::exchange(inode.size, inode.file_size()) != inode.file_size() && inode.size_is_known) {
    inode.cached_last_page.reset();  // The kernel drops all pages at a new size.
  }
  note_version(inode);
  return is_outdated_in_use(inode) || inode.direct_opens > 0
             ? Duration::zero()
             : client::FileSystem::attributes_valid_for(*inode.node);
}

Pending<void> KernelCache::catch_up(Interruption* interruption, const InodePtr& inode,
                                    pid_t thread) {
  if (inode->opens == 0) {
    co_return {};
  }
  if (inode->write_opens > 0 && inode->falls_short(Proof::unrefuted) &&
      kernel_.system_call_of(thread) == SystemCall::seek) {
    co_return co_await background_.await(
        interruption, revalidator_.update(inode, Proof::unrefuted, InodeLock::held));
  }
  if (inode->write_opens > 0) {
    const auto done =
        co_await revalidator_.revalidate(interruption, inode, Proof::unrefuted, kLockTimeout);
    if (done || done.error().number != ETIMEDOUT) {
      co_return done;
    }
  }
  co_return co_await catch_up_unlocked(interruption, inode, Proof::unrefuted);
}

Pending<void> KernelCache::catch_up_unlocked(Interruption* interruption, InodePtr inode,
                                             Proof proof) {
  if (inode->update == Inode::Update::none && !inode->falls_short(proof)) {
    co_return {};
  }
  co_return co_await background_.await(interruption,
                                       revalidator_.update(inode, proof, InodeLock::free));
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
  const auto done = co_await revalidator_.revalidate(interruption, inode, Proof::open);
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
    inode->backward_reads.reset();
    inode->reader.reset();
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
  while (inode.page_reads > 0 || (inode.is_revalidating() && inode.revalidations_begun == begun)) {
    if (client::interrupted(interruption)) {
      co_return client::Failure{EINTR};
    }
    co_await revalidator_.progress().wait(interruption);
  }
  co_return {};
}

Pending<Buffer> KernelCache::read_pages(Interruption* interruption, const InodePtr& inode,
                                        const client::OpenFilePtr& file, ByteRange range) {
  client::Node& node = *inode->node;
  last_page_.note_read(*inode, range);
  const ByteRange in_file{range.begin, std::min(range.end, inode->file_size())};
  if (const auto written = partial_pages_.read(node.id, in_file);
      written && !file->lost_lock && inode->size == inode->file_size()) {
    co_return Buffer::copy_of(*written);
  }
  const std::uint64_t expected_end = std::min(range.end, inode->size);
  node.data.fetched(range);
  help_backward_reader(inode, file, range);
  auto data = co_await read_ahead_.read(interruption, file, range);
  last_page_.note_read(*inode, range);
  // The kernel takes a short READ for the new end of the file, unless it was overtaken.
  if (data && range.begin + data->size() < std::min(expected_end, inode->size) &&
      range.begin < expected_end) {
    repair(inode);
  }
  co_return data;
}

void KernelCache::help_backward_reader(const InodePtr& inode, const client::OpenFilePtr& file,
                                       ByteRange read) {
  if (!inode->backward_reads) {
    inode->backward_reads = std::make_unique<BackwardReads>();
  }
  if (const std::optional<ByteRange> range = inode->backward_reads->note(read)) {
    inode->reader = file;
    background_.spawn([this, inode, range](Interruption*) -> Async<void> {
      ++inode->page_reads;
      co_await kernel_.read_pages(inode->node->id, inode->user, *range);
      --inode->page_reads;
      revalidator_.progress().notify_all();
    });
  }
}

/// A direct transfer has a place in the kernel's queue of background requests, and `work` may need
/// a READ or a WRITE that has none yet. So only half of the places are held for long.
Pending<void> KernelCache::hold_reply(Interruption* interruption, Async<void> work) {
  const Duration limit = ++held_replies_ <= kMaxBackground / 2 ? kLongestHold : kCycleTimeout;
  const auto done = co_await background_.await(interruption, std::move(work), limit);
  --held_replies_;
  co_return done;
}

/// After a short reply the kernel takes the rest from its pages, up to its own size. That size may
/// be larger than the last one that it was told.
Pending<Buffer> KernelCache::read_direct(Interruption* interruption, const InodePtr& inode,
                                         client::OpenFile& file, ByteRange range) {
  auto data = co_await files_.read(interruption, file, range.begin, range.end - range.begin);
  if (!data || range.begin + data->size() == range.end) {
    co_return data;
  }
  if (range.begin + data->size() < std::max(inode->size, inode->file_size())) {
    repair(inode);
  }
  if (!inode->size_is_known || inode->is_revalidating() || inode->update != Inode::Update::none) {
    data = Buffer::copy_of(data->bytes());  // A reply's memory is not ours to keep while we wait.
    (void)co_await hold_reply(interruption, revalidator_.settle(inode));
  }
  co_return data;
}

void KernelCache::note_pages_written(Inode& inode, std::uint64_t offset,
                                     std::span<const std::byte> data) {
  const ByteRange range{offset, offset + data.size()};
  inode.node->data.written(range, partial_pages_.page_size());
  read_ahead_.discard(inode.node->id, range);
  partial_pages_.write(inode.node->id, offset, data);
}

bool KernelCache::may_lack_write(Inode& inode, ByteRange range) const {
  range.begin -= range.begin % partial_pages_.page_size();
  const bool dropped = std::exchange(inode.dropped_unlocked, false) || inode.unlocked_drops > 0;
  return dropped && inode.node->data.may_have_fetched(range);
}

/// The writer has the inode's lock, and may have that of a last page which it does not fill.
Async<void> KernelCache::drop_written(Interruption* interruption, InodePtr inode, ByteRange range) {
  const std::size_t page_size = partial_pages_.page_size();
  const bool fills_last_page = range.end % page_size == 0 && range.end - range.begin >= page_size;
  inode->node->data.invalidate();
  Async<void> update = revalidator_.update(inode, Proof::unrefuted, InodeLock::free);
  client::Outcome<void> done;
  if (fills_last_page) {
    done = co_await hold_reply(interruption, std::move(update));
  } else {
    done = co_await background_.await(interruption, std::move(update), kLockTimeout);
  }
  inode->dropped_unlocked &= !done;
}

/// A WRITE goes on past a page only if that was cached. Otherwise the writer may have it locked.
Async<void> KernelCache::drop_last_page(Interruption* interruption, InodePtr inode, ByteRange part,
                                        std::uint64_t end) {
  return last_page_.drop(interruption, std::move(inode), part,
                         end > part.end ? kLongestHold : kLockTimeout);
}

/// A size that is being raised would arrive after the reply, and undo it.
Async<void> KernelCache::prepare_truncation(Interruption* interruption, Inode& inode) {
  discard_copies(inode.node->id, {});
  const TimePoint deadline = scheduler_.now() + kCycleTimeout;
  while (inode.update == Inode::Update::raising && scheduler_.now() < deadline &&
         !client::interrupted(interruption)) {
    co_await revalidator_.progress().wait(interruption, deadline - scheduler_.now());
  }
}

void KernelCache::note_bypass(Inode& inode, ByteRange range) {
  discard_copies(inode.node->id, range);
}

/// The kernel drops the pages before a direct write, and not always after.
Pending<void> KernelCache::drop_refetched(Interruption* interruption, const InodePtr& inode,
                                          ByteRange range) {
  range.begin -= range.begin % partial_pages_.page_size();
  if (inode->update == Inode::Update::none && !inode->node->data.may_have_fetched(range)) {
    co_return {};
  }
  // The inode's lock may be free by now, and then other pages go without it.
  inode->node->data.invalidate();
  co_return co_await hold_reply(interruption,
                                revalidator_.update(inode, Proof::unrefuted, InodeLock::free));
}

void KernelCache::note_growth(Inode& inode, std::uint64_t end) {
  inode.size = std::max(inode.size, end);
}

void KernelCache::repair(const InodePtr& inode) {
  inode->needs_repair = true;
  inode->doubt_size();
  inode->node->data.invalidate();
  inode->node->cache.distrust();
  discard_copies(inode->node->id, {});
  if (inode->opens == 0) {
    return;  // The next open sees to it.
  }
  background_.spawn([this, inode](Interruption* stop) -> Async<void> {
    (void)co_await revalidator_.revalidate(stop, inode, Proof::open);
  });
}

void KernelCache::forget(client::Node& node) {
  discard_copies(node.id, {});
  node.data.dropped({});
}

void KernelCache::discard_copies(client::NodeId node, ByteRange range) {
  read_ahead_.discard(node, range);
  partial_pages_.discard(node, range);
}

Async<void> KernelCache::write_back(Interruption* interruption, client::Node& node, InodeLock lock,
                                    pid_t user) {
  if (const InodePtr inode = inodes_.find(node.id);
      inode && (node.data.has_data() || inode->update != Inode::Update::none)) {
    inode->user = user != 0 ? user : inode->user;
    (void)co_await background_.await(interruption, revalidator_.write_back(inode, lock));
  }
}

Async<void> KernelCache::revalidate(client::Node& node, pid_t user) {
  if (const InodePtr inode = inodes_.find(node.id)) {
    inode->user = user;
    (void)co_await revalidator_.revalidate(nullptr, inode, Proof::lock);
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
    if (inode->opens > 0 && !inode->is_revalidating() && inode->falls_short(Proof::unrefuted)) {
      revalidator_.begin(inode);
    }
  }
  polling_ = false;
  arm_poll();
}

}  // namespace rpcrdma::mount
