#include "client/locks/file_locks.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "support/closing_mark.hpp"

namespace rpcrdma::client {
namespace {

constexpr auto kInodeFree = PageCache::InodeLock::free;

}  // namespace

bool barred_by_lost_lock(const OpenFile& file) {
  return file.lost_lock || (file.inode->locks && file.inode->locks->has_lost_holder());
}

FileLocks::Use* FileLocks::Holder::use_of(const OpenFile& file) {
  const auto found =
      std::ranges::find_if(through, [&](const Use& use) { return use.file.get() == &file; });
  return found != through.end() ? &*found : nullptr;
}

void FileLocks::Holder::forget(LockRange range) {
  locks.remove(range);
  for (Use& use : through) {
    use.taken.remove(range);
  }
}

FileLocks::FileLocks(Context& context, LockOps& lock_ops, OpenOps& open_ops, Inode& inode,
                     RevalidateSize revalidate_size)
    : context_(context),
      lock_ops_(lock_ops),
      open_ops_(open_ops),
      inode_(inode),
      revalidate_size_(std::move(revalidate_size)),
      changed_(context.scheduler) {}

FileLocks::HolderPtr FileLocks::holder_of(LocalLockOwner locker) const {
  const auto found = std::ranges::find_if(holders_, [locker](const HolderPtr& holder) {
    return holder->locker == locker && !holder->releasing;
  });
  return found != holders_.end() ? *found : nullptr;
}

FileLocks::HolderPtr FileLocks::add_holder(const OpenFilePtr& file, const LockRequest& request) {
  HolderPtr holder = holder_of(request.locker);
  if (!holder) {
    holder = holders_.emplace_back(std::make_shared<Holder>());
    holder->locker = request.locker;
    holder->owner = ++context_.last_lock_owner;
  }
  holder->process = request.process;
  if (holder->use_of(*file) == nullptr) {
    holder->through.push_back({file});
  }
  return holder;
}

/// The kernel sends RELEASE only after close(2) has returned. So even a non-blocking request waits
/// for a lock that is being released.
FileLocks::LocalConflict FileLocks::local_conflict_with(LocalLockOwner locker,
                                                        RangeLock lock) const {
  LocalConflict conflict = LocalConflict::none;
  for (const HolderPtr& holder : holders_) {
    const bool own = holder->locker == locker && !holder->releasing;
    const bool held = !own && holder->locks.conflict_with(lock);
    if (held && holder->idle()) {
      return LocalConflict::held;
    }
    if (held || (own && !holder->idle()) ||
        (holder->trying && holder->trying->conflicts_with(lock))) {
      conflict = LocalConflict::transient;
    }
  }
  return conflict;
}

AsyncResult<void> FileLocks::lock(Interruption* interruption, const OpenFilePtr& file,
                                  LockRequest request) {
  Interruption* const signal = request.signal != nullptr ? request.signal : interruption;
  Duration poll = kFirstPoll;
  std::optional<TimePoint> refused;
  int refusals = 0;
  while (!interrupted(interruption)) {
    if (file->lost_lock) {
      co_return FileError{EIO};
    }
    const LocalConflict conflict = local_conflict_with(request.locker, request.lock);
    if (conflict == LocalConflict::transient) {
      co_await changed_.wait(interruption);
      continue;
    }
    FileResult<void> outcome = FileError{EAGAIN};
    if (conflict == LocalConflict::none) {
      outcome = co_await try_lock(interruption, file, request);
    }
    if (outcome || outcome.error().number != EAGAIN) {
      co_return outcome;
    }
    if (!request.wait) {
      refused = refused.value_or(context_.scheduler.now());
      const bool closing = co_await may_be_closing(interruption, *file, request);
      const Duration waited = context_.scheduler.now() - *refused;
      if (!closing || (++refusals >= kRoundTripsForClose && waited >= kWaitForClose)) {
        co_return outcome;
      }
      co_await changed_.wait(interruption, std::min(waited, kFirstPoll));
      continue;
    }
    const HolderPtr holder = holder_of(request.locker);
    if (request.unlocks_before_waiting && holder && !holder->locks.empty()) {
      const LockRange everything;
      outcome = co_await unlock(interruption, request.locker, everything);
      if (!outcome) {
        co_return outcome;
      }
    } else if (interrupted(signal)) {
      break;
    } else if (conflict == LocalConflict::held) {
      co_await changed_.wait(signal);
    } else if (holder) {
      const Caller caller = file->caller(signal);
      co_await lock_ops_.await_lock_notice(caller, inode_.handle, holder->owner, poll);
      poll = std::min(2 * poll, kLastPoll);
    }
  }
  co_return FileError{EINTR};
}

AsyncResult<void> FileLocks::try_lock(Interruption* interruption, const OpenFilePtr& file,
                                      const LockRequest& request) {
  if (const HolderPtr known = holder_of(request.locker); known && known->lost) {
    co_return FileError{EIO};
  }
  const HolderPtr holder = add_holder(file, request);
  const auto job = std::make_shared<Job>();
  context_.background.spawn(acquire(holder, file, request.lock, job));
  co_return co_await await_job(interruption, *job);
}

AsyncResult<void> FileLocks::await_job(Interruption* interruption, Job& job) {
  while (!job.outcome) {
    if (interrupted(interruption)) {
      job.abandoned = true;
      co_return FileError{EINTR};
    }
    co_await changed_.wait(interruption);
  }
  co_return *job.outcome;
}

Async<void> FileLocks::await_turn(Holder& holder) {
  for (const std::uint64_t turn = holder.turns_given++; holder.turns_done != turn;) {
    co_await changed_.wait(nullptr);
  }
}

void FileLocks::end_turn(Holder& holder) {
  end_change(holder);
  ++holder.turns_done;
  changed_.notify_all();
}

/// The server needs a file open for reading to grant a shared lock, and for writing to grant an
/// exclusive one. flock(2) requires neither, so it may need a second open. So does a file that was
/// opened from the cache alone.
AsyncResult<Caller> FileLocks::caller_for(Holder& holder, const OpenFile& file, LockKind kind) {
  const Rights needed = kind == LockKind::shared ? kMayRead : kMayWrite;
  if ((file.rights & needed) != 0 && file.opener->open_state != 0) {
    co_return file.caller(nullptr);
  }
  std::optional<Caller>& extra_open = holder.extra_opens.at(static_cast<std::size_t>(kind));
  if (!extra_open) {
    const Caller opener{file.opener->credentials};
    const auto state = co_await open_ops_.open(opener, inode_.handle, needed);
    if (!state) {
      const int number = state.error().number;
      co_return FileError{number == EACCES || number == EROFS || number == EPERM ? EBADF : number};
    }
    extra_open = Caller{opener.credentials, *state};
  }
  co_return *extra_open;
}

Async<void> FileLocks::acquire(HolderPtr holder, OpenFilePtr file, RangeLock lock, JobPtr job) {
  co_await await_turn(*holder);
  holder->trying = lock;
  // Downgrading an exclusive lock lets readers in, so the data is committed first.
  if (lock.kind == LockKind::shared && holder->locks.conflict_with(lock)) {
    (void)co_await inode_.make_mapped_stable(nullptr, context_.pages, kInodeFree, holder->process);
  }
  const FileResult<Caller> caller = co_await caller_for(*holder, *file, lock.kind);
  FileResult<void> outcome;
  if (caller) {
    holder->trying_through = file->saved.id();
    begin_change(*holder, lock.range,
                 lock.kind == LockKind::shared ? Effect::downgrades : Effect::keeps);
    outcome = co_await lock_ops_.lock(*caller, inode_.handle, holder->owner, lock);
  } else {
    outcome = caller.error();
  }
  const bool server_may_have_it = caller && (outcome || outcome.error().number != EAGAIN);
  if (outcome && !job->abandoned) {
    co_await revalidate(*file, holder->process);
  }
  if (holder->lost) {
    outcome = FileError{EIO};
  }
  job->outcome.emplace(outcome);
  if (outcome && !job->abandoned) {
    holder->forget(lock.range);
    holder->locks.add(lock);
    if (lock.range.last == LockRange::kLastByte) {
      holder->marked_until.reset();
      holder->is_marked = false;
    }
    holder->use_of(*file)->taken.add(lock);
  } else if (server_may_have_it && !holder->lost) {
    changed_.notify_all();
    co_await restore(*holder, lock.range);
  }
  holder->trying.reset();
  end_turn(*holder);
}

/// If the server does not answer, the attributes stay expired and the next use of them fails.
Async<void> FileLocks::revalidate(const OpenFile& file, pid_t user) {
  if (!inode_.cache.is_vouched_for()) {
    inode_.cache.expire();

    // Commit first: reads show queued data in place of the server's, and it may be older than what
    // the last holder wrote.
    (void)co_await inode_.make_stable(nullptr);
    const FileResult<void> fresh = co_await revalidate_size_(*file.opener);
    if (!fresh) {
      inode_.data.invalidate();
    }
  }
  if (context_.pages != nullptr) {
    co_await context_.pages->revalidate(inode_, user);
  }
}

/// Undoes a failed or abandoned lock: makes the server hold, within `range`, exactly what the
/// locker believes that it holds.
Async<void> FileLocks::restore(Holder& holder, LockRange range) {
  const OpenFilePtr file = holder.through.front().file;
  LockSet surplus;
  surplus.add({range});
  const std::vector<RangeLock> believed = holder.locks.all();
  for (const RangeLock& held : believed) {
    if (!held.range.overlaps(range)) {
      continue;
    }
    surplus.remove(held.range);
    const FileResult<Caller> caller = co_await caller_for(holder, *file, held.kind);
    FileResult<void> kept = FileError{EIO};
    if (caller) {
      kept = co_await lock_ops_.lock(*caller, inode_.handle, holder.owner, held);
    }
    if (!kept && kept.error().number == EAGAIN) {
      lose("another owner took it while an interrupted change to it was being undone");
    }
  }
  const std::vector<RangeLock> extras = surplus.all();
  for (const RangeLock& extra : extras) {
    (void)co_await lock_ops_.unlock(*file->opener, inode_.handle, holder.owner, extra.range);
  }
}

AsyncResult<void> FileLocks::unlock(Interruption* interruption, LocalLockOwner locker,
                                    LockRange range) {
  const HolderPtr holder = holder_of(locker);
  if (holder && holder->lost) {
    co_return co_await release(interruption, locker);
  }
  const RangeLock anything{range};
  if (!holder || !holder->locks.conflict_with(anything)) {
    co_return {};
  }
  const auto job = std::make_shared<Job>();
  context_.background.spawn(unlock_range(holder, range, job));
  co_return co_await await_job(interruption, *job);
}

Async<void> FileLocks::unlock_range(HolderPtr holder, LockRange range, JobPtr job) {
  co_await await_turn(*holder);
  (void)co_await inode_.make_mapped_stable(nullptr, context_.pages, kInodeFree, holder->process);
  const OpenFilePtr file = holder->through.front().file;
  begin_change(*holder, range, Effect::unlocks);
  const FileResult<void> outcome =
      co_await lock_ops_.unlock(*file->opener, inode_.handle, holder->owner, range);
  holder->forget(range);
  job->outcome.emplace(holder->lost ? FileError{EIO} : outcome);
  end_turn(*holder);
}

AsyncResult<void> FileLocks::release(Interruption* interruption, LocalLockOwner locker) {
  const HolderPtr holder = holder_of(locker);
  if (!holder) {
    co_return {};
  }
  const bool matters = !holder->locks.empty() || holder->lost;
  const JobPtr job = begin_release(holder);
  if (!matters) {
    co_return {};
  }
  co_return co_await await_job(interruption, *job);
}

FileLocks::JobPtr FileLocks::begin_release(const HolderPtr& holder) {
  auto job = std::make_shared<Job>();
  holder->releasing = true;
  save(*holder);
  context_.background.spawn(release_holder(holder, job));
  return job;
}

/// This follows a close or an unmapping, at which the kernel has written changed pages back.
Async<void> FileLocks::release_holder(HolderPtr holder, JobPtr job) {
  co_await await_turn(*holder);
  if (!holder->locks.empty()) {
    (void)co_await inode_.make_stable(nullptr);
  }
  const OpenFilePtr file = holder->through.front().file;
  begin_change(*holder, LockRange(), Effect::unlocks);
  co_await lock_ops_.release_locks(*file->opener, inode_.handle, holder->owner);
  for (const std::optional<Caller>& extra_open : holder->extra_opens) {
    if (extra_open) {
      co_await open_ops_.close(*extra_open, inode_.handle);
    }
  }
  holders_.remove(holder);
  holder->changing.reset();
  holder->saved.erase();
  job->outcome.emplace(holder->lost ? FileError{EIO} : FileResult<void>());
  end_turn(*holder);
}

/// The kernel identifies an open file's locker by the file's address, which the next open may get
/// before this file's RELEASE reaches us. So a holder that has also used another file loses only
/// the locks taken through this one.
void FileLocks::release_through(const OpenFile& file) {
  const std::list<HolderPtr> present = holders_;  // begin_release() may erase a holder at once.
  for (const HolderPtr& holder : present) {
    Use* const use = holder->use_of(file);
    if (use == nullptr || holder->releasing) {
      continue;
    }
    use->released = true;
    if (std::ranges::all_of(holder->through, &Use::released)) {
      begin_release(holder);
    } else {
      context_.background.spawn(unlock_taken_through(holder, *use));
    }
  }
}

Async<void> FileLocks::unlock_taken_through(HolderPtr holder, Use& use) {
  co_await await_turn(*holder);
  (void)co_await inode_.make_stable(nullptr);
  while (!use.taken.empty()) {
    const LockRange range = use.taken.all().front().range;
    begin_change(*holder, range, Effect::unlocks);
    (void)co_await lock_ops_.unlock(*use.file->opener, inode_.handle, holder->owner, range);
    holder->forget(range);
  }
  end_turn(*holder);
}

Async<void> FileLocks::await_unused(const OpenFile& file) {
  const auto uses = [&file](const HolderPtr& holder) { return holder->use_of(file) != nullptr; };
  while (std::ranges::any_of(holders_, uses)) {
    co_await changed_.wait(nullptr);
  }
}

AsyncResult<std::optional<LockConflict>> FileLocks::test(Interruption* interruption,
                                                         const OpenFile& file,
                                                         LocalLockOwner locker, RangeLock lock) {
  const auto is_releasing = [&](const HolderPtr& holder) {
    return holder->releasing && holder->locks.conflict_with(lock);
  };
  while (std::ranges::any_of(holders_, is_releasing)) {
    if (interrupted(interruption)) {
      co_return FileError{EINTR};
    }
    co_await changed_.wait(interruption);
  }
  const HolderPtr own = holder_of(locker);
  for (const HolderPtr& holder : holders_) {
    if (const auto held = holder->locks.conflict_with(lock); held && holder != own) {
      co_return std::optional(LockConflict{*held, holder->process});
    }
  }
  const Caller caller = file.caller(interruption);
  const LockOwner owner = own ? own->owner : ++context_.last_lock_owner;
  const auto found = co_await lock_ops_.test_lock(caller, inode_.handle, owner, lock);
  if (!found) {
    co_return found.error();
  }
  if (!*found) {
    co_return std::optional<LockConflict>();
  }
  RangeLock other = **found;
  other.range.last = other.range.last == kClosingMark - 1 ? LockRange::kLastByte : other.range.last;
  co_return std::optional(LockConflict{other});
}

void FileLocks::lose(std::string_view cause) {
  for (const HolderPtr& holder : holders_) {
    if (holder->lost || (holder->locks.empty() && !holder->trying)) {
      continue;
    }
    holder->lost = true;
    ++inode_.lock_losses;
    inode_.lost_mappable_opens = inode_.mappable_opens;
    for (const Use& use : holder->through) {
      use.file->lost_lock = true;
      use.file->save();
    }
    inode_.save_state();
    save(*holder);
    const std::uint64_t file_id = inode_.cache.get().file_id;
    context_.log({.level = LogLevel::error,
                  .event = "lock_lost",
                  .message = fmt::format("process {} lost its lock on inode {}: {}; it gets EIO "
                                         "until it opens the file again",
                                         holder->process, file_id, cause),
                  .fields = {{"inode", std::to_string(file_id)},
                             {"process", std::int64_t{holder->process}}}});
  }
  // Otherwise the holder could go on reading cached pages, and never get an error.
  inode_.cache.expire();
  if (context_.pages != nullptr) {
    context_.pages->invalidate(inode_);
  }
  changed_.notify_all();
}

bool FileLocks::has_lost_holder() const {
  return std::ranges::any_of(
      holders_, [](const HolderPtr& holder) { return holder->lost && !holder->releasing; });
}

}  // namespace rpcrdma::client
