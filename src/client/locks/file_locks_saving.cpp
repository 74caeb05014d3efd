// What a successor needs to keep a file's locks.
//
// The process may die during any call, with the server's answer unknown. So before each change,
// the weaker of the old and the new state is saved, along with the range that is changing. The
// server then holds at least what is saved. A successor makes it hold exactly that, which only
// gives locks up and so cannot be refused. The kernel's request is then started again.

#include <algorithm>

#include "client/locks/file_locks.hpp"

namespace rpcrdma::client {
namespace {

/// A change also splits or merges the locks that end just beside it.
LockRange with_neighbours(LockRange range) {
  return {range.first - (range.first > 0 ? 1 : 0),
          range.last + (range.last < LockRange::kLastByte ? 1 : 0)};
}

}  // namespace

void FileLocks::save(Holder& holder) {
  if (context_.journal().arena() == nullptr) {
    return;
  }
  SavedHolder saved{
      .nodeid = inode_.nodeid,
      .locker = holder.locker,
      .owner = holder.owner,
      .process = holder.process,
      .lost = holder.lost,
      .releasing = holder.releasing,
      .is_marked = holder.is_marked,
      .changing = holder.changing,
      .trying = holder.changing ? holder.trying : std::nullopt,
      .trying_through = holder.trying_through,
      .shared_open = holder.extra_opens.at(static_cast<std::size_t>(LockKind::shared)),
      .exclusive_open = holder.extra_opens.at(static_cast<std::size_t>(LockKind::exclusive))};
  for (const Use& use : holder.through) {
    saved.through.push_back(use.file->saved.id());
  }
  context_.journal().save(holder.saved, RecordKind::lock_holder, saved);
}

/// Saves the locks around `range` as they will be after `effect`. New records are made before the
/// old ones are erased, and a successor adds them all up.
void FileLocks::save_locks(Holder& holder, LockRange range, Effect effect) {
  const LockRange around = with_neighbours(range);
  std::vector<Record> replaced;
  for (Use& use : holder.through) {
    LockSet after;
    for (const RangeLock& lock : use.taken.within(around)) {
      after.add(lock);
      if (effect == Effect::downgrades && lock.range.overlaps(range)) {
        after.add({{std::max(lock.range.first, range.first), std::min(lock.range.last, range.last)},
                   LockKind::shared});
      }
    }
    if (effect == Effect::unlocks) {
      after.remove(range);
    }
    for (auto old = use.saved.lower_bound(around.first);
         old != use.saved.end() && old->second.first.range.overlaps(around);
         old = use.saved.erase(old)) {
      replaced.push_back(std::move(old->second.second));
    }
    for (const RangeLock& lock : after.all()) {
      auto& [known, record] = use.saved[lock.range.last];
      known = lock;
      context_.journal().save(record, RecordKind::lock_range, holder.owner, use.file->saved.id(),
                              lock);
    }
  }
}

void FileLocks::begin_change(Holder& holder, LockRange range, Effect effect) {
  holder.changing = range;
  save(holder);
  if (effect != Effect::keeps) {
    save_locks(holder, range, effect);
  }
}

void FileLocks::end_change(Holder& holder) {
  if (const std::optional<LockRange> range = std::exchange(holder.changing, std::nullopt)) {
    save_locks(holder, *range, Effect::keeps);
    save(holder);
  }
}

void FileLocks::inherit(const SavedHolder& saved, Record record, const std::vector<Record>& ranges,
                        const InheritedFiles& files) {
  const auto holder = std::make_shared<Holder>(Holder{.locker = saved.locker,
                                                      .owner = saved.owner,
                                                      .process = saved.process,
                                                      .lost = saved.lost,
                                                      .changing = saved.changing,
                                                      .trying_through = saved.trying_through,
                                                      .is_marked = saved.is_marked,
                                                      .saved = std::move(record)});
  holder->releasing = saved.releasing;
  holder->trying = saved.trying;
  holder->extra_opens.at(static_cast<std::size_t>(LockKind::shared)) = saved.shared_open;
  holder->extra_opens.at(static_cast<std::size_t>(LockKind::exclusive)) = saved.exclusive_open;
  for (const std::uint64_t id : saved.through) {
    if (const auto file = files.find(id); file != files.end()) {
      holder->through.push_back({file->second});
    }
  }
  if (holder->through.empty()) {
    return;
  }
  for (const Record& range : ranges) {
    LockOwner owner = 0;
    std::uint64_t id = 0;
    RangeLock lock;
    range.read(owner, id, lock);
    const auto file = files.find(id);
    if (Use* const use = file != files.end() ? holder->use_of(*file->second) : nullptr) {
      holder->forget(lock.range);
      holder->locks.add(lock);
      use->taken.add(lock);
    }
  }
  save_locks(*holder, LockRange(), Effect::keeps);
  if (!holder->lost) {
    lock_ops_.inherit_locks(inode_.handle, holder->owner, holder->locks);
  }
  holders_.push_back(holder);
  if (holder->changing || holder->releasing || holder->is_marked) {
    const auto file = files.find(saved.trying_through);
    context_.background.spawn(
        recover(holder, file != files.end() ? file->second : nullptr, saved.releasing));
  }
}

Async<void> FileLocks::recover(HolderPtr holder, OpenFilePtr trying_through, bool was_releasing) {
  ++recoveries_;
  if (holder->is_marked) {
    holder->marked_until = context_.scheduler.now() + holder->mark_lifetime;
  }
  co_await await_turn(*holder);
  // An owner's first lock may have been granted with a stateid that we never heard. Asking again
  // gives the same one, by which the lock can be given up.
  if (holder->trying && trying_through && holder->locks.empty() && !holder->lost) {
    const RangeLock wanted = *holder->trying;
    const FileResult<Caller> caller = co_await caller_for(*holder, *trying_through, wanted.kind);
    if (caller) {
      (void)co_await lock_ops_.lock(*caller, inode_.handle, holder->owner, wanted);
    }
  }
  if (holder->changing && !holder->lost && !was_releasing) {
    const LockRange range = *holder->changing;
    co_await restore(*holder, range);
  }
  holder->trying.reset();
  end_turn(*holder);
  if (was_releasing) {
    const auto job = std::make_shared<Job>();
    co_await release_holder(holder, job);
  }
  --recoveries_;
  changed_.notify_all();
  co_await unmark_later(holder);
}

Async<void> FileLocks::await_recovery(Interruption* interruption) {
  while (recoveries_ > 0 && !interrupted(interruption)) {
    co_await changed_.wait(interruption);
  }
}

}  // namespace rpcrdma::client
