#include "client/fuse/cache/kernel_cache.hpp"

#include <algorithm>
#include <vector>

namespace rpcrdma::mount {
namespace {

using client::Async;
using client::AsyncResult;
using client::Interruption;
using nfs::ByteRange;
using CoherenceLevel = KernelCache::CoherenceLevel;

constexpr Duration kPollPeriod = std::chrono::seconds(1);
constexpr Duration kPollPeriodAfterFailure = std::chrono::minutes(1);

/// Limits on how long a reply waits for work in the kernel. The first applies if that work may
/// itself be waiting for the reply. The second applies otherwise, and only keeps an unforeseen
/// cycle from becoming a hang.
constexpr Duration kCycleTimeout = std::chrono::seconds(1);
constexpr Duration kLongestHold = std::chrono::seconds(30);

/// Whether the kernel's copy is stale while somebody may be using its pages.
bool is_outdated_in_use(const FuseInode& fuse_inode) {
  return fuse_inode.update == FuseInode::Update::dropping ||
         ((fuse_inode.opens > 0 || fuse_inode.is_revalidating()) &&
          fuse_inode.needs_revalidation(CoherenceLevel::relaxed));
}

void note_change_attr(FuseInode& fuse_inode) {
  const std::uint64_t change_attr = fuse_inode.inode->cache.get().change_attr;
  fuse_inode.change_attr_is_known &=
      std::exchange(fuse_inode.change_attr, change_attr) == change_attr;
  fuse_inode.shows_set_id |= (fuse_inode.inode->cache.get().mode & (S_ISUID | S_ISGID)) != 0;
}

}  // namespace

KernelCache::KernelCache(Scheduler& scheduler, client::FileSystem& files, Kernel& kernel,
                         FuseInodeTable& fuse_inodes, BackgroundTasks& background)
    : scheduler_(scheduler),
      attributes_(files.attributes),
      reader_(files.reader),
      small_files_(files.small_files),
      kernel_(kernel),
      fuse_inodes_(fuse_inodes),
      background_(background),
      readahead_(scheduler, files.context.server, files.reader, background),
      revalidator_(
          scheduler, files.attributes, kernel, background,
          [this](client::NodeId nodeid, ByteRange range) { discard_copies(nodeid, range); }),
      poll_timer_(scheduler) {}

/// Given a new size, the kernel sets the size first and drops its pages afterwards. In between, a
/// reader would find zeroes past the old end. So for a file that is in use, the kernel is made to
/// ignore this reply's attributes, and revalidate_for_getattr() updates them later.
Duration KernelCache::report_attributes(const client::Inode& inode) {
  if (const FuseInodePtr fuse_inode = fuse_inodes_.find(inode.nodeid)) {
    // With no attribute cache (FUSE_CAP_AUTO_INVAL_DATA), the kernel itself drops the pages at each
    // new mtime, without the inode's lock.
    fuse_inode->dropped_unlocked |= fuse_inode->write_opens > 0 &&
                                    fuse_inode->change_attr != inode.cache.get().change_attr &&
                                    !inode.cache.fresh();
    note_change_attr(*fuse_inode);
    if (is_outdated_in_use(*fuse_inode)) {
      kernel_.expire_attributes(inode.nodeid);
      return Duration::zero();
    }
    if (fuse_inode->size != fuse_inode->file_size()) {
      fuse_inode->size = fuse_inode->file_size();
      fuse_inode->invalidate_size();
    }
    if (fuse_inode->direct_opens > 0) {
      return Duration::zero();
    }
  }
  return client::attributes_valid_for(inode);
}

std::uint64_t KernelCache::report_alias_size(FuseInode& fuse_inode) {
  fuse_inode.change_attr_is_known = false;
  if (fuse_inode.update != FuseInode::Update::resizing) {
    kernel_.expire_attributes(fuse_inode.inode->nodeid);
  }
  return fuse_inode.size;
}

/// The kernel always accepts the size in a SETATTR's reply, but the next OPEN may arrive before it
/// has done so.
Duration KernelCache::report_setattr(FuseInode& fuse_inode, std::optional<std::uint64_t> new_size) {
  if (new_size.value_or(fuse_inode.size) != fuse_inode.file_size()) {
    fuse_inode.invalidate_size();
    fuse_inode.inode->data.invalidate();
  }
  if (std::exchange(fuse_inode.size, fuse_inode.file_size()) != fuse_inode.file_size() &&
      fuse_inode.size_is_known) {
    fuse_inode.cached_last_page.reset();  // The kernel drops all pages at a new size.
  }
  note_change_attr(fuse_inode);
  return is_outdated_in_use(fuse_inode) || fuse_inode.direct_opens > 0
             ? Duration::zero()
             : client::attributes_valid_for(*fuse_inode.inode);
}

AsyncResult<void> KernelCache::revalidate_for_getattr(Interruption* interruption,
                                                      const FuseInodePtr& fuse_inode,
                                                      pid_t thread) {
  if (fuse_inode->opens == 0) {
    co_return {};
  }
  if (fuse_inode->write_opens > 0 && fuse_inode->needs_revalidation(CoherenceLevel::relaxed) &&
      kernel_.system_call_of(thread) == SystemCall::seek) {
    co_return co_await background_.await(
        interruption, revalidator_.update(fuse_inode, CoherenceLevel::relaxed, InodeLock::held));
  }
  if (fuse_inode->write_opens > 0) {
    const auto done = co_await revalidator_.revalidate(interruption, fuse_inode,
                                                       CoherenceLevel::relaxed, kLockTimeout);
    if (done || done.error().number != ETIMEDOUT) {
      co_return done;
    }
  }
  co_return co_await update_unlocked(interruption, fuse_inode, CoherenceLevel::relaxed);
}

AsyncResult<void> KernelCache::update_unlocked(Interruption* interruption, FuseInodePtr fuse_inode,
                                               CoherenceLevel level) {
  if (fuse_inode->update == FuseInode::Update::none && !fuse_inode->needs_revalidation(level)) {
    co_return {};
  }
  co_return co_await background_.await(interruption,
                                       revalidator_.update(fuse_inode, level, InodeLock::free));
}

AsyncResult<void> KernelCache::prepare_create(Interruption* interruption,
                                              const FuseInodePtr& fuse_inode,
                                              const client::OpenFile& file, pid_t user) {
  fuse_inode->opener = file.opener;
  fuse_inode->user = user;
  return update_unlocked(interruption, fuse_inode, CoherenceLevel::close_to_open);
}

AsyncResult<void> KernelCache::prepare_open(Interruption* interruption,
                                            const FuseInodePtr& fuse_inode,
                                            const client::OpenFile& file, pid_t user) {
  fuse_inode->opener = file.opener;
  fuse_inode->user = user;
  const auto done =
      co_await revalidator_.revalidate(interruption, fuse_inode, CoherenceLevel::close_to_open);
  expire_if_outdated(*fuse_inode);
  co_return done;
}

void KernelCache::expire_if_outdated(FuseInode& fuse_inode) {
  note_change_attr(fuse_inode);
  if (!std::exchange(fuse_inode.change_attr_is_known, true)) {
    kernel_.expire_attributes(fuse_inode.inode->nodeid);
  }
}

/// After a write the kernel asks again for the size and the times, but not for the mode.
void KernelCache::note_write_accepted(FuseInode& fuse_inode) {
  if (std::exchange(fuse_inode.shows_set_id, false)) {
    kernel_.expire_attributes(fuse_inode.inode->nodeid);
  }
}

void KernelCache::opened(const FuseInodePtr& fuse_inode, const client::OpenFile& file, pid_t user) {
  fuse_inode->opener = file.opener;
  fuse_inode->user = user;
  fuse_inode->write_opens += file.writable ? 1U : 0U;
  if (fuse_inode->opens++ == 0) {
    open_.insert(fuse_inode);
    arm_poll();
  }
}

void KernelCache::closed(const FuseInodePtr& fuse_inode, const client::OpenFile& file,
                         bool was_direct) {
  fuse_inode->write_opens -= file.writable ? 1U : 0U;
  fuse_inode->direct_opens -= was_direct ? 1U : 0U;
  if (--fuse_inode->opens == 0) {
    readahead_.discard(fuse_inode->inode->nodeid);
    fuse_inode->backward_reads.reset();
    fuse_inode->reader.reset();
    open_.erase(fuse_inode);
  }
}

void KernelCache::note_direct_open(FuseInode& fuse_inode) {
  if (fuse_inode.direct_opens++ == 0) {
    kernel_.expire_attributes(fuse_inode.inode->nodeid);
  }
}

AsyncResult<void> KernelCache::await_own_threads(Interruption* interruption,
                                                 const FuseInode& fuse_inode) {
  const std::uint32_t begun = fuse_inode.revalidations_begun;
  while (fuse_inode.page_reads > 0 ||
         (fuse_inode.is_revalidating() && fuse_inode.revalidations_begun == begun)) {
    if (client::interrupted(interruption)) {
      co_return client::FileError{EINTR};
    }
    co_await revalidator_.progress().wait(interruption);
  }
  co_return {};
}

AsyncResult<Buffer> KernelCache::read_pages(Interruption* interruption,
                                            const FuseInodePtr& fuse_inode,
                                            const client::OpenFilePtr& file, ByteRange range) {
  client::Inode& inode = *fuse_inode->inode;
  last_page_.note_read(*fuse_inode, range);
  const ByteRange in_file{range.begin, std::min(range.end, fuse_inode->file_size())};
  if (const auto written = partial_pages_.read(inode.nodeid, in_file);
      written && !file->lost_lock && fuse_inode->size == fuse_inode->file_size()) {
    co_return Buffer::copy_of(*written);
  }
  const std::uint64_t expected_end = std::min(range.end, fuse_inode->size);
  inode.data.fetched(range);
  client::FileResult<Buffer> data = client::FileError{};
  if (auto contents = file->lost_lock ? std::nullopt : small_files_.read(inode, range)) {
    data = std::move(*contents);
  } else {
    prefetch_for_backward_reader(fuse_inode, file, range);
    data = co_await readahead_.read(interruption, file, range);
  }
  last_page_.note_read(*fuse_inode, range);
  // The kernel takes a short READ to mark the new end of the file, unless another request has
  // overtaken the READ. So its size is now unknown.
  if (data && range.begin + data->size() < std::min(expected_end, fuse_inode->size) &&
      range.begin < expected_end) {
    repair(fuse_inode);
  }
  co_return data;
}

void KernelCache::prefetch_for_backward_reader(const FuseInodePtr& fuse_inode,
                                               const client::OpenFilePtr& file, ByteRange read) {
  if (!fuse_inode->backward_reads) {
    fuse_inode->backward_reads = std::make_unique<BackwardReads>();
  }
  if (const std::optional<ByteRange> range = fuse_inode->backward_reads->note(read)) {
    fuse_inode->reader = file;
    background_.spawn([this, fuse_inode, range](Interruption*) -> Async<void> {
      ++fuse_inode->page_reads;
      co_await kernel_.read_pages(fuse_inode->inode->nodeid, fuse_inode->user, *range);
      --fuse_inode->page_reads;
      revalidator_.progress().notify_all();
    });
  }
}

/// Delays a reply until `work` has ended. A direct transfer occupies one of the kernel's
/// kMaxBackground places, and `work` may need a READ or WRITE that has no place yet. So at most
/// half of the places are held for long.
AsyncResult<void> KernelCache::hold_reply(Interruption* interruption, Async<void> work) {
  const Duration limit = ++held_replies_ <= kMaxBackground / 2 ? kLongestHold : kCycleTimeout;
  const auto done = co_await background_.await(interruption, std::move(work), limit);
  --held_replies_;
  co_return done;
}

/// After a short direct read, the kernel reads the rest from its pages, up to its own size. That
/// size may be larger than the one that it was last told, so it is corrected before the reply.
AsyncResult<Buffer> KernelCache::read_direct(Interruption* interruption,
                                             const FuseInodePtr& fuse_inode, client::OpenFile& file,
                                             ByteRange range) {
  auto data = co_await reader_.read(interruption, file, range.begin, range.end - range.begin);
  if (!data || range.begin + data->size() == range.end) {
    co_return data;
  }
  if (range.begin + data->size() < std::max(fuse_inode->size, fuse_inode->file_size())) {
    repair(fuse_inode);
  }
  if (!fuse_inode->size_is_known || fuse_inode->is_revalidating() ||
      fuse_inode->update != FuseInode::Update::none) {
    data = Buffer::copy_of(data->bytes());  // Free the reply's registered memory before waiting.
    (void)co_await hold_reply(interruption, revalidator_.revalidate_fully(fuse_inode));
  }
  co_return data;
}

void KernelCache::note_pages_written(FuseInode& fuse_inode, std::uint64_t offset,
                                     std::span<const std::byte> data) {
  const ByteRange range{offset, offset + data.size()};
  fuse_inode.inode->data.written(range, partial_pages_.page_size());
  readahead_.discard(fuse_inode.inode->nodeid, range);
  partial_pages_.write(fuse_inode.inode->nodeid, offset, data);
}

bool KernelCache::may_show_write(const FuseInode& fuse_inode, ByteRange range) const {
  range.begin -= range.begin % partial_pages_.page_size();
  return range.end - range.begin >= partial_pages_.page_size() ||
         fuse_inode.update != FuseInode::Update::none ||
         fuse_inode.inode->data.may_have_fetched(range);
}

bool KernelCache::may_lack_write(FuseInode& fuse_inode, ByteRange range) const {
  range.begin -= range.begin % partial_pages_.page_size();
  const bool dropped =
      std::exchange(fuse_inode.dropped_unlocked, false) || fuse_inode.unlocked_drops > 0;
  return dropped && fuse_inode.inode->data.may_have_fetched(range);
}

/// The writer holds the inode's lock. If it filled its last page only in part, it may hold that
/// page's lock too, and then the drop cannot finish before our reply.
Async<void> KernelCache::drop_written(Interruption* interruption, FuseInodePtr fuse_inode,
                                      ByteRange range) {
  const std::size_t page_size = partial_pages_.page_size();
  const bool fills_last_page = range.end % page_size == 0 && range.end - range.begin >= page_size;
  fuse_inode->inode->data.invalidate();
  Async<void> update = revalidator_.update(fuse_inode, CoherenceLevel::relaxed, InodeLock::free);
  client::FileResult<void> done;
  if (fills_last_page) {
    done = co_await hold_reply(interruption, std::move(update));
  } else {
    done = co_await background_.await(interruption, std::move(update), kLockTimeout);
  }
  fuse_inode->dropped_unlocked &= !done;
}

/// A WRITE continues past a partly written page only if that page was up to date. Otherwise the
/// writer may hold the page's lock, so the wait is kept short.
Async<void> KernelCache::drop_last_page(Interruption* interruption, FuseInodePtr fuse_inode,
                                        ByteRange part, std::uint64_t end) {
  return last_page_.drop(interruption, std::move(fuse_inode), part,
                         end > part.end ? kLongestHold : kLockTimeout);
}

/// Waits for a Kernel::raise_size() that is under way, which would otherwise land after the reply
/// and undo the truncation.
Async<void> KernelCache::prepare_truncation(Interruption* interruption, FuseInode& fuse_inode) {
  discard_copies(fuse_inode.inode->nodeid, {});
  const TimePoint deadline = scheduler_.now() + kCycleTimeout;
  while (fuse_inode.update == FuseInode::Update::raising && scheduler_.now() < deadline &&
         !client::interrupted(interruption)) {
    co_await revalidator_.progress().wait(interruption, deadline - scheduler_.now());
  }
}

void KernelCache::note_uncached_write(FuseInode& fuse_inode, ByteRange range) {
  discard_copies(fuse_inode.inode->nodeid, range);
}

/// The kernel drops the pages before a direct write, but not always after it. So pages that were
/// read meanwhile are dropped here.
AsyncResult<void> KernelCache::drop_refetched(Interruption* interruption,
                                              const FuseInodePtr& fuse_inode, ByteRange range) {
  range.begin -= range.begin % partial_pages_.page_size();
  if (fuse_inode->update == FuseInode::Update::none &&
      !fuse_inode->inode->data.may_have_fetched(range)) {
    co_return {};
  }
  // The inode's lock may be free by now, so the update counts as an unlocked drop.
  fuse_inode->inode->data.invalidate();
  co_return co_await hold_reply(
      interruption, revalidator_.update(fuse_inode, CoherenceLevel::relaxed, InodeLock::free));
}

void KernelCache::note_growth(FuseInode& fuse_inode, std::uint64_t end) {
  fuse_inode.size = std::max(fuse_inode.size, end);
}

void KernelCache::repair(const FuseInodePtr& fuse_inode) {
  fuse_inode->needs_repair = true;
  fuse_inode->invalidate_size();
  fuse_inode->inode->data.invalidate();
  fuse_inode->inode->cache.expire();
  discard_copies(fuse_inode->inode->nodeid, {});
  if (fuse_inode->opens == 0) {
    return;  // The next open revalidates it.
  }
  background_.spawn([this, fuse_inode](Interruption* stop) -> Async<void> {
    (void)co_await revalidator_.revalidate(stop, fuse_inode, CoherenceLevel::close_to_open);
  });
}

void KernelCache::forget(client::Inode& inode) {
  discard_copies(inode.nodeid, {});
  inode.data.dropped({});
}

void KernelCache::discard_copies(client::NodeId nodeid, ByteRange range) {
  readahead_.discard(nodeid, range);
  partial_pages_.discard(nodeid, range);
}

Async<void> KernelCache::write_back(Interruption* interruption, client::Inode& inode,
                                    InodeLock lock, pid_t user) {
  if (const FuseInodePtr fuse_inode = fuse_inodes_.find(inode.nodeid);
      fuse_inode && (inode.data.has_data() || fuse_inode->update != FuseInode::Update::none)) {
    fuse_inode->user = user != 0 ? user : fuse_inode->user;
    (void)co_await background_.await(interruption, revalidator_.write_back(fuse_inode, lock));
  }
}

Async<void> KernelCache::revalidate(client::Inode& inode, pid_t user) {
  if (const FuseInodePtr fuse_inode = fuse_inodes_.find(inode.nodeid)) {
    fuse_inode->user = user;
    (void)co_await revalidator_.revalidate(nullptr, fuse_inode, CoherenceLevel::lock);
    expire_if_outdated(*fuse_inode);
  }
}

void KernelCache::invalidate(client::Inode& inode) {
  // The protocol is calling us and must not be re-entered, so the repair waits for the next turn of
  // the loop.
  if (FuseInodePtr fuse_inode = fuse_inodes_.find(inode.nodeid);
      fuse_inode && fuse_inode->opens > 0) {
    inode.data.invalidate();
    background_.spawn([this, fuse_inode](Interruption* stop) -> Async<void> {
      client::Condition never(scheduler_);
      co_await never.wait(stop, Duration::zero());
      repair(fuse_inode);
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

/// The kernel serves reads from its pages without asking us, so a process that keeps a file open
/// would never see another client's change. This revalidates the attributes of open files as they
/// expire.
Async<void> KernelCache::poll(Interruption* interruption) {
  polling_ = true;
  const std::vector<FuseInodePtr> open(open_.begin(), open_.end());
  for (const FuseInodePtr& fuse_inode : open) {
    client::Inode& inode = *fuse_inode->inode;
    if (fuse_inode->opens == 0 || !inode.data.has_data() ||
        scheduler_.now() < fuse_inode->next_poll || client::interrupted(interruption)) {
      continue;
    }
    // A file that is being written needs no GETATTR, since the replies to its WRITEs bring
    // attributes.
    if (!inode.writes || inode.writes->bytes() == 0) {
      const client::Caller caller{.credentials = fuse_inode->opener->credentials,
                                  .interruption = interruption};
      const auto fresh = co_await attributes_.revalidate_size(caller, inode);
      fuse_inode->next_poll =
          scheduler_.now() + (fresh ? Duration::zero() : kPollPeriodAfterFailure);
    }
    if (fuse_inode->opens > 0 && !fuse_inode->is_revalidating() &&
        fuse_inode->needs_revalidation(CoherenceLevel::relaxed)) {
      revalidator_.begin(fuse_inode);
    }
  }
  polling_ = false;
  arm_poll();
}

}  // namespace rpcrdma::mount
