// Once close(2) has returned, another client must be able to take the lock that the closed file
// held.
//
// FUSE sends a FLUSH for every close, and does not say which is the last. The RELEASE, which does,
// comes after close(2) has returned. So at each FLUSH the holder marks its lock, by unlocking the
// bytes from kClosingMark on, which no file has. A non-blocking contender sees the mark in the
// conflicting lock, and retries for a moment. If no RELEASE follows, the mark is removed.

#include <algorithm>

#include "client/locks/file_locks.hpp"
#include "support/closing_mark.hpp"

namespace rpcrdma::client {
namespace {

constexpr LockRange kMarkedBytes{kClosingMark, LockRange::kLastByte};

/// The kind of the lock that runs from before the mark to the end of the file.
std::optional<LockKind> kind_to_mark(const LockSet& locks) {
  if (locks.empty()) {
    return std::nullopt;
  }
  const RangeLock last = locks.all().back();
  const bool fits = last.range.first < kMarkedBytes.first && last.range.last == kMarkedBytes.last;
  return fits ? std::optional(last.kind) : std::nullopt;
}

}  // namespace

AsyncResult<void> FileLocks::announce_close(Interruption* interruption, const OpenFile& file) {
  const std::list<HolderPtr> present = holders_;
  for (const HolderPtr& holder : present) {
    if (holder->releasing || holder->lost || holder->use_of(file) == nullptr ||
        !kind_to_mark(holder->locks)) {
      continue;
    }
    const auto job = std::make_shared<Job>();
    context_.background.spawn(mark_closing(holder, job));
    const FileResult<void> marked = co_await await_job(interruption, *job);
    if (!marked) {
      co_return marked;
    }
  }
  co_return {};
}

Async<void> FileLocks::mark_closing(HolderPtr holder, JobPtr job) {
  co_await await_turn(*holder);
  const bool is_new = !holder->marked_until;
  if (is_new) {
    const TimePoint began = context_.scheduler.now();
    const OpenFilePtr file = holder->through.front().file;
    holder->is_marked = true;
    save(*holder);
    (void)co_await lock_ops_.unlock(*file->opener, inode_.handle, holder->owner, kMarkedBytes);
    const Duration round_trip = context_.scheduler.now() - began;
    holder->mark_lifetime =
        std::clamp(kRoundTripsForClose * round_trip, kWaitForClose, kLongestMark);
  }
  holder->marked_until = context_.scheduler.now() + holder->mark_lifetime;
  job->outcome.emplace();
  end_turn(*holder);
  if (is_new) {
    co_await unmark_later(holder);
  }
}

/// The holder keeps the inode alive, through its files.
Async<void> FileLocks::unmark_later(HolderPtr holder) {
  while (holder->marked_until && !holder->releasing &&
         context_.scheduler.now() < *holder->marked_until) {
    co_await changed_.wait(nullptr, *holder->marked_until - context_.scheduler.now());
  }
  if (holder->releasing || !std::exchange(holder->marked_until, std::nullopt)) {
    co_return;
  }
  co_await await_turn(*holder);
  const std::optional<LockKind> kind = kind_to_mark(holder->locks);
  if (kind && !holder->lost && !holder->releasing && !holder->marked_until) {
    const OpenFilePtr file = holder->through.front().file;
    const FileResult<Caller> caller = co_await caller_for(*holder, *file, *kind);
    if (caller) {
      const RangeLock rest{kMarkedBytes, *kind};
      (void)co_await lock_ops_.lock(*caller, inode_.handle, holder->owner, rest);
      holder->is_marked = false;
      save(*holder);
    }
  }
  end_turn(*holder);
}

/// For a request that was refused: whether the conflicting lock is marked, or has gone since.
Async<bool> FileLocks::may_be_closing(Interruption* interruption, const OpenFile& file,
                                      const LockRequest& request) {
  const HolderPtr own = holder_of(request.locker);
  for (const HolderPtr& holder : holders_) {
    if (holder != own && holder->locks.conflict_with(request.lock)) {
      co_return holder->marked_until || holder->releasing;
    }
  }
  // Requests for a part of a file are refused often, and should not pay a LOCKT for each refusal.
  if (!own || request.lock.range.last != LockRange::kLastByte) {
    co_return false;
  }
  const Caller caller = file.caller(interruption);
  const auto found = co_await lock_ops_.test_lock(caller, inode_.handle, own->owner, request.lock);
  co_return found && (!*found || (*found)->range.last == kClosingMark - 1);
}

}  // namespace rpcrdma::client
