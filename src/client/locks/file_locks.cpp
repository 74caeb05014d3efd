#include "client/locks/file_locks.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "support/closing_mark.hpp"

namespace rpcrdma::client {
namespace {

constexpr auto kInodeFree = PageCache::InodeLock::free;

}  // namespace

bool barred_by_lost_lock(const OpenFile& file) {
  return file.lost_lock || (file.node->locks && file.node->locks->has_lost_holder());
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

FileLocks::FileLocks(Context& context, Node& node, Refresh refresh)
    : context_(context), node_(node), refresh_(std::move(refresh)), changed_(context.scheduler) {}

FileLocks::HolderPtr FileLocks::holder_of(Locker locker) const {
  const auto found = std::ranges::find_if(holders_, [locker](const HolderPtr& holder) {
    return holder->locker == locker && !holder->leaving;
  });
  return found != holders_.end() ? *found : nullptr;
}

FileLocks::HolderPtr FileLocks::enrol(const OpenFilePtr& file, const LockRequest& request) {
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

/// The kernel tells us of a last close only after close(2) has returned. So a lock that is on its
/// way out is waited for even by a request that may not wait.
FileLocks::Obstacle FileLocks::obstacle_to(Locker locker, RangeLock lock) const {
  Obstacle obstacle = Obstacle::none;
  for (const HolderPtr& holder : holders_) {
    const bool own = holder->locker == locker && !holder->leaving;
    const bool held = !own && holder->locks.conflict_with(lock);
    if (held && holder->idle()) {
      return Obstacle::held;
    }
    if (held || (own && !holder->idle()) ||
        (holder->trying && holder->trying->conflicts_with(lock))) {
      obstacle = Obstacle::passing;
    }
  }
  return obstacle;
}

Pending<void> FileLocks::lock(Interruption* interruption, const OpenFilePtr& file,
                              LockRequest request) {
  Interruption* const signal = request.signal != nullptr ? request.signal : interruption;
  Duration poll = kFirstPoll;
  std::optional<TimePoint> refused;
  int refusals = 0;
  while (!interrupted(interruption)) {
    if (file->lost_lock) {
      co_return Failure{EIO};
    }
    const Obstacle obstacle = obstacle_to(request.locker, request.lock);
    if (obstacle == Obstacle::passing) {
      co_await changed_.wait(interruption);
      continue;
    }
    Outcome<void> outcome = Failure{EAGAIN};
    if (obstacle == Obstacle::none) {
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
    if (request.yields && holder && !holder->locks.empty()) {
      const LockRange everything;
      outcome = co_await unlock(interruption, request.locker, everything);
      if (!outcome) {
        co_return outcome;
      }
    } else if (interrupted(signal)) {
      break;
    } else if (obstacle == Obstacle::held) {
      co_await changed_.wait(signal);
    } else if (holder) {
      const Caller caller = file->caller(signal);
      co_await context_.protocol.await_lock_notice(caller, node_.handle, holder->owner, poll);
      poll = std::min(2 * poll, kLastPoll);
    }
  }
  co_return Failure{EINTR};
}

Pending<void> FileLocks::try_lock(Interruption* interruption, const OpenFilePtr& file,
                                  const LockRequest& request) {
  if (const HolderPtr known = holder_of(request.locker); known && known->lost) {
    co_return Failure{EIO};
  }
  const HolderPtr holder = enrol(file, request);
  const auto errand = std::make_shared<Errand>();
  context_.background.spawn(acquire(holder, file, request.lock, errand));
  co_return co_await await_errand(interruption, *errand);
}

Pending<void> FileLocks::await_errand(Interruption* interruption, Errand& errand) {
  while (!errand.outcome) {
    if (interrupted(interruption)) {
      errand.abandoned = true;
      co_return Failure{EINTR};
    }
    co_await changed_.wait(interruption);
  }
  co_return *errand.outcome;
}

Async<void> FileLocks::await_turn(Holder& holder) {
  for (const std::uint64_t turn = holder.turns_given++; holder.turns_done != turn;) {
    co_await changed_.wait(nullptr);
  }
}

void FileLocks::end_turn(Holder& holder) {
  ++holder.turns_done;
  changed_.notify_all();
}

/// The server wants a file open for reading to share a lock, and for writing to have one alone.
/// flock(2) asks for neither, so programs that use it may need a second open. So does a file
/// that was opened from the cache alone.
Pending<Caller> FileLocks::caller_for(Holder& holder, const OpenFile& file, LockKind kind) {
  const Rights needed = kind == LockKind::shared ? kMayRead : kMayWrite;
  if ((file.rights & needed) != 0 && file.opener->open_state != 0) {
    co_return file.caller(nullptr);
  }
  std::optional<Caller>& borrowed = holder.borrowed.at(static_cast<std::size_t>(kind));
  if (!borrowed) {
    const Caller opener{file.opener->credentials};
    const auto state = co_await context_.protocol.open(opener, node_.handle, needed);
    if (!state) {
      const int number = state.error().number;
      co_return Failure{number == EACCES || number == EROFS || number == EPERM ? EBADF : number};
    }
    borrowed = Caller{opener.credentials, *state};
  }
  co_return *borrowed;
}

Async<void> FileLocks::acquire(HolderPtr holder, OpenFilePtr file, RangeLock lock,
                               ErrandPtr errand) {
  co_await await_turn(*holder);
  holder->trying = lock;
  // To trade an exclusive lock for a shared one lets readers in.
  if (lock.kind == LockKind::shared && holder->locks.conflict_with(lock)) {
    (void)co_await node_.make_mapped_stable(nullptr, context_.pages, kInodeFree, holder->process);
  }
  const Outcome<Caller> caller = co_await caller_for(*holder, *file, lock.kind);
  Outcome<void> outcome;
  if (caller) {
    outcome = co_await context_.protocol.lock(*caller, node_.handle, holder->owner, lock);
  } else {
    outcome = caller.error();
  }
  const bool server_may_have_it = caller && (outcome || outcome.error().number != EAGAIN);
  if (outcome && !errand->abandoned) {
    co_await revalidate(*file, holder->process);
  }
  if (holder->lost) {
    outcome = Failure{EIO};
  }
  errand->outcome.emplace(outcome);
  if (outcome && !errand->abandoned) {
    holder->forget(lock.range);
    holder->locks.add(lock);
    if (lock.range.last == LockRange::kLastByte) {
      holder->marked_until.reset();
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
  node_.cache.distrust();
  // Reads see queued data in place of the server's, and it may be older than the last holder's.
  (void)co_await node_.make_stable(nullptr);
  const Outcome<void> fresh = co_await refresh_(*file.opener);
  if (!fresh) {
    node_.data.invalidate();
  }
  if (context_.pages != nullptr) {
    co_await context_.pages->revalidate(node_, user);
  }
}

/// Has the server hold, within `range`, just what the locker believes that it does.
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
    const Outcome<Caller> caller = co_await caller_for(holder, *file, held.kind);
    Outcome<void> kept = Failure{EIO};
    if (caller) {
      kept = co_await context_.protocol.lock(*caller, node_.handle, holder.owner, held);
    }
    if (!kept && kept.error().number == EAGAIN) {
      lose("another owner took it while an interrupted change to it was being undone");
    }
  }
  const std::vector<RangeLock> extras = surplus.all();
  for (const RangeLock& extra : extras) {
    (void)co_await context_.protocol.unlock(*file->opener, node_.handle, holder.owner, extra.range);
  }
}

Pending<void> FileLocks::unlock(Interruption* interruption, Locker locker, LockRange range) {
  const HolderPtr holder = holder_of(locker);
  if (holder && holder->lost) {
    co_return co_await release(interruption, locker);
  }
  const RangeLock anything{range};
  if (!holder || !holder->locks.conflict_with(anything)) {
    co_return {};
  }
  const auto errand = std::make_shared<Errand>();
  context_.background.spawn(give_back(holder, range, errand));
  co_return co_await await_errand(interruption, *errand);
}

Async<void> FileLocks::give_back(HolderPtr holder, LockRange range, ErrandPtr errand) {
  co_await await_turn(*holder);
  (void)co_await node_.make_mapped_stable(nullptr, context_.pages, kInodeFree, holder->process);
  const OpenFilePtr file = holder->through.front().file;
  const Outcome<void> outcome =
      co_await context_.protocol.unlock(*file->opener, node_.handle, holder->owner, range);
  holder->forget(range);
  errand->outcome.emplace(holder->lost ? Failure{EIO} : outcome);
  end_turn(*holder);
}

Pending<void> FileLocks::release(Interruption* interruption, Locker locker) {
  const HolderPtr holder = holder_of(locker);
  if (!holder) {
    co_return {};
  }
  const bool matters = !holder->locks.empty() || holder->lost;
  const ErrandPtr errand = dismiss(holder);
  if (!matters) {
    co_return {};
  }
  co_return co_await await_errand(interruption, *errand);
}

FileLocks::ErrandPtr FileLocks::dismiss(const HolderPtr& holder) {
  auto errand = std::make_shared<Errand>();
  holder->leaving = true;
  context_.background.spawn(give_up(holder, errand));
  return errand;
}

/// This follows a close or an unmapping, at which the kernel has written changed pages back.
Async<void> FileLocks::give_up(HolderPtr holder, ErrandPtr errand) {
  co_await await_turn(*holder);
  if (!holder->locks.empty()) {
    (void)co_await node_.make_stable(nullptr);
  }
  const OpenFilePtr file = holder->through.front().file;
  co_await context_.protocol.release_locks(*file->opener, node_.handle, holder->owner);
  for (const std::optional<Caller>& borrowed : holder->borrowed) {
    if (borrowed) {
      co_await context_.protocol.close(*borrowed, node_.handle);
    }
  }
  holders_.remove(holder);
  errand->outcome.emplace(holder->lost ? Failure{EIO} : Outcome<void>());
  end_turn(*holder);
}

/// An open file's locker is its address in the kernel, which the next open may get before we hear
/// of this one's release. So a holder that has gone on to another file loses only part.
void FileLocks::release_through(const OpenFile& file) {
  const std::list<HolderPtr> present = holders_;  // One may be gone as soon as it is dismissed.
  for (const HolderPtr& holder : present) {
    Use* const use = holder->use_of(file);
    if (use == nullptr || holder->leaving) {
      continue;
    }
    use->released = true;
    if (std::ranges::all_of(holder->through, &Use::released)) {
      dismiss(holder);
    } else {
      context_.background.spawn(give_back_taken(holder, *use));
    }
  }
}

Async<void> FileLocks::give_back_taken(HolderPtr holder, Use& use) {
  co_await await_turn(*holder);
  (void)co_await node_.make_stable(nullptr);
  while (!use.taken.empty()) {
    const LockRange range = use.taken.all().front().range;
    (void)co_await context_.protocol.unlock(*use.file->opener, node_.handle, holder->owner, range);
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

Pending<std::optional<LockConflict>> FileLocks::test(Interruption* interruption,
                                                     const OpenFile& file, Locker locker,
                                                     RangeLock lock) {
  const auto leaves = [&](const HolderPtr& holder) {
    return holder->leaving && holder->locks.conflict_with(lock);
  };
  while (std::ranges::any_of(holders_, leaves)) {
    if (interrupted(interruption)) {
      co_return Failure{EINTR};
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
  const auto found = co_await context_.protocol.test_lock(caller, node_.handle, owner, lock);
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
    ++node_.lock_losses;
    node_.lost_mappable_opens = node_.mappable_opens;
    for (const Use& use : holder->through) {
      use.file->lost_lock = true;
    }
    const std::uint64_t file_id = node_.cache.get().file_id;
    context_.log({.level = LogLevel::error,
                  .event = "lock_lost",
                  .message = fmt::format("process {} lost its lock on inode {}: {}; it gets EIO "
                                         "until it opens the file again",
                                         holder->process, file_id, cause),
                  .fields = {{"inode", std::to_string(file_id)},
                             {"process", std::int64_t{holder->process}}}});
  }
  // Otherwise the holder could go on reading its pages and never hear.
  node_.cache.distrust();
  if (context_.pages != nullptr) {
    context_.pages->invalidate(node_);
  }
  changed_.notify_all();
}

bool FileLocks::has_lost_holder() const {
  return std::ranges::any_of(
      holders_, [](const HolderPtr& holder) { return holder->lost && !holder->leaving; });
}

}  // namespace rpcrdma::client
