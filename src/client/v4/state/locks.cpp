#include "client/v4/state/locks.hpp"

#include <algorithm>
#include <charconv>

namespace rpcrdma::client::v4 {
namespace {

/// A notice only shortens a wait, so forgetting some does no harm.
constexpr std::size_t kMaxNotices = 4096;

/// How often a lock is tried with a stateid that the server has granted and then rejected.
constexpr int kMaxLockTries = 4;

/// A refusal names the owner of the conflicting lock.
constexpr std::size_t kLockResultsSize = 64 + wire::kMaxOpaque;

std::uint64_t length_of(LockRange range) {
  return range.last == LockRange::kLastByte ? wire::kToTheEnd : range.last - range.first + 1;
}

wire::StateOwner lock_owner(LockOwner owner) { return {.name = std::to_string(owner)}; }

std::optional<RangeLock> conflicting_lock(const wire::LockDenied& conflict) {
  if (conflict.length == 0 || conflict.offset == LockRange::kLastByte) {
    return std::nullopt;
  }
  const bool to_the_end = conflict.length >= LockRange::kLastByte - conflict.offset;
  const std::uint64_t last =
      to_the_end ? LockRange::kLastByte : conflict.offset + conflict.length - 1;
  const bool shared =
      conflict.locktype == wire::LockType::read || conflict.locktype == wire::LockType::readw;
  return RangeLock{{conflict.offset, last}, shared ? LockKind::shared : LockKind::exclusive};
}

}  // namespace

struct Locks::Change {
  HolderPtr holder;
  Credentials credentials;
  Work work;
  std::optional<FileResult<void>> outcome;
};

Locks::Locks(Session& session, Releases& releases, Delegations& delegations, Opens& opens)
    : session_(session),
      releases_(releases),
      delegations_(delegations),
      opens_(opens),
      noticed_(session.scheduler()),
      change_ended_(session.scheduler()) {}

AsyncResult<void> Locks::lock(const Caller& caller, const FileHandle& file, LockOwner owner,
                              RangeLock lock) {
  OpenPtr through = opens_.find(caller.open_state);
  if (!through) {
    co_return FileError{EBADF};
  }
  const Key key(file, owner);
  notices_.erase(key);
  HolderPtr& entry = holders_[key];
  if (!entry) {
    entry = std::make_shared<Holder>(Holder{file, owner, through});
  }
  Work work = [this, holder = entry, through, lock](const Caller& task) {
    return acquire(task, holder, through, lock);
  };
  co_return co_await in_turn(caller, entry, std::move(work));
}

AsyncResult<void> Locks::unlock(const Caller& caller, const FileHandle& file, LockOwner owner,
                                LockRange range) {
  const auto found = holders_.find(Key(file, owner));
  if (found == holders_.end()) {
    co_return {};
  }
  Work work = [this, holder = found->second, range](const Caller& task) {
    return unlock_range(task, holder, range, false);
  };
  co_return co_await in_turn(caller, found->second, std::move(work));
}

Async<void> Locks::release_locks(const Caller& caller, const FileHandle& file, LockOwner owner) {
  const auto found = holders_.find(Key(file, owner));
  if (found != holders_.end()) {
    Work work = [this, holder = found->second](const Caller& task) {
      return unlock_range(task, holder, LockRange(), true);
    };
    (void)co_await in_turn(caller, found->second, std::move(work));
  }
}

AsyncResult<void> Locks::in_turn(const Caller& caller, HolderPtr holder, Work work) {
  const auto change =
      std::make_shared<Change>(Change{std::move(holder), caller.credentials, std::move(work)});
  const TimePoint began = session_.scheduler().now();
  session_.in_background([this, change](const Caller& task) { return run_change(task, change); });
  while (!change->outcome) {
    if (session_.stopped() || interrupted(caller.interruption)) {
      co_return FileError{session_.stopped() ? ESHUTDOWN : EINTR};
    }
    std::optional<Duration> limit = session_.settings().timeout;
    if (limit) {
      *limit -= session_.scheduler().now() - std::max(began, session_.last_told_to_wait());
      if (*limit <= Duration::zero()) {
        co_return FileError{session_.settings().timeout_error};
      }
    }
    co_await change_ended_.wait(caller.interruption, limit);
  }
  co_return *change->outcome;
}

Async<void> Locks::run_change(const Caller& task, std::shared_ptr<Change> change) {
  Holder& holder = *change->holder;
  const std::uint64_t turn = holder.changes_begun++;
  while (holder.changes_ended != turn) {
    co_await change_ended_.wait(nullptr);
  }
  const Caller caller{.credentials = change->credentials, .interruption = task.interruption};
  const FileResult<void> outcome = co_await change->work(caller);
  change->outcome.emplace(outcome);
  if (++holder.changes_ended == holder.changes_begun && holder.held.empty() &&
      !opens_.is_current(holder.stateid)) {
    holders_.erase(Key(holder.file, holder.owner));
  }
  change_ended_.notify_all();
}

AsyncResult<void> Locks::acquire(const Caller& caller, HolderPtr holder, OpenPtr through,
                                 RangeLock lock) {
  if (lock_locally(*holder, through, lock)) {
    co_return {};
  }
  const FileResult<void> claimed = co_await claim(caller, holder);
  if (!claimed) {
    co_return claimed;
  }
  for (int tries = 0; tries < kMaxLockTries;) {
    const FileResult<void> opened = co_await ensure_open(caller, *holder, through, lock.kind);
    if (!opened || through->lost_lock) {
      co_return opened ? FileError{EIO} : opened.error();
    }
    const std::uint64_t revision = session_.revision();
    const HeldStateid used =
        opens_.is_current(holder->stateid) ? holder->stateid : holder->open->stateid;
    if (!opens_.is_current(used)) {
      continue;
    }
    const FileResult<CompoundResult> answer = co_await send_lock(caller, *holder, lock, false);
    if (!answer) {
      co_return answer.error();
    }
    if (answer->ok() && answer->epoch == session_.epoch()) {
      holder->held.add(lock);
      co_return through->lost_lock ? FileResult<void>(FileError{EIO}) : FileResult<void>();
    }
    if (!answer->ok() && !is_stateid_error(answer->status())) {
      // The server takes each attempt for a blocking one, so it can see a deadlock where nobody
      // waits.
      co_return answer->status() == Status::deadlock ? FileError{EAGAIN} : answer->failure();
    }
    if (revision == session_.revision()) {
      ++tries;
      revoke(used, "the server has revoked it");
    }
  }
  co_return FileError{EIO};
}

/// The server ties an owner's locks to one open, which must allow each kind of lock that is taken.
AsyncResult<void> Locks::ensure_open(const Caller& caller, Holder& holder, const OpenPtr& through,
                                     LockKind kind) {
  const FileResult<void> ready = co_await session_.await_ready(caller.interruption, std::nullopt);
  if (!ready || through->lost_lock) {
    co_return ready;
  }
  if (!opens_.is_current(holder.stateid)) {
    holder.open = through;
  }
  HeldOpen& open = *holder.open;
  const std::uint32_t needed = access_for(kind);
  if (opens_.is_current(open.stateid) && (open.access & needed) != 0) {
    co_return {};
  }
  const std::uint32_t access_before = open.access;
  const Credentials opener_before = open.opener;
  open.access |= needed;
  open.opener = through->opener;
  const CallOptions options{.persistent = true};
  const FileResult<Status> status =
      co_await opens_.reopen(caller.interruption, holder.open, wire::OpenClaimType::fh, options);
  if (status && *status == Status::ok) {
    co_return {};
  }
  open.access = access_before;
  open.opener = opener_before;
  if (!status) {
    co_return status.error();
  }
  const int number = nfs::errno_from_status(*status);
  co_return FileError{number == EACCES || number == EROFS ? EBADF : number};
}

/// Stores the stateid from the reply in the holder.
AsyncResult<CompoundResult> Locks::send_lock(const Caller& caller, Holder& holder, RangeLock lock,
                                             bool reclaim) {
  using enum wire::LockType;
  const bool shared = lock.kind == LockKind::shared;
  const bool is_new = !opens_.is_current(holder.stateid);
  const wire::Lock::Arguments arguments{
      .locktype = reclaim ? (shared ? read : write) : (shared ? readw : writew),
      .reclaim = reclaim,
      .offset = lock.range.first,
      .length = length_of(lock.range),
      .new_lock_owner = is_new,
      .stateid = is_new ? holder.open->stateid.value : holder.stateid.value,
      .owner = lock_owner(holder.owner)};
  Compound compound(wire::Opcode::lock, CacheThis::yes);
  compound.putfh(holder.file).add<wire::Lock>(arguments, kLockResultsSize);
  const CallOptions options{.revision = reclaim ? std::nullopt : std::optional(session_.revision()),
                            .persistent = true,
                            .for_recovery = reclaim};
  FileResult<CompoundResult> answer = co_await session_.call(caller, compound, options);
  if (answer && answer->ok()) {
    const auto results = answer->take<wire::Lock>();
    if (!results) {
      co_return CompoundResult(Status::io);
    }
    if (answer->epoch == session_.epoch()) {
      holder.stateid = HeldStateid::of(results->stateid, answer->epoch);
      save(holder);
    }
  }
  co_return answer;
}

/// EIO if the lock turns out to have been lost before it was given up.
AsyncResult<void> Locks::unlock_range(const Caller& caller, HolderPtr holder, LockRange range,
                                      bool forget) {
  const bool was_held = holder->held.conflict_with({range, LockKind::exclusive}).has_value();
  holder->unlocking = was_held;
  // Before the call: once it is sent, another client may have the lock.
  holder->held.remove(range);
  const FileResult<void> outcome = co_await send_unlock(caller, holder, range, forget);
  const bool was_lost = was_held && !std::exchange(holder->unlocking, false);
  co_return was_lost ? FileError{EIO} : outcome;
}

AsyncResult<void> Locks::send_unlock(const Caller& caller, HolderPtr holder, LockRange range,
                                     bool forget) {
  for (;;) {
    const FileResult<void> ready = co_await session_.await_ready(caller.interruption, std::nullopt);
    const HeldStateid stateid = holder->stateid;
    if (!ready || !opens_.is_current(stateid)) {
      co_return ready;
    }
    Compound compound(wire::Opcode::locku, CacheThis::yes);
    compound.putfh(holder->file)
        .add<wire::Locku>(
            {.stateid = stateid.value, .offset = range.first, .length = length_of(range)});
    if (forget) {
      compound.then_optional().add<wire::FreeStateid>(stateid.value);
    }
    const CallOptions options{.revision = session_.revision(), .persistent = true};
    const FileResult<CompoundResult> answer = co_await session_.call(caller, compound, options);
    if (!answer) {
      co_return answer.error();
    }
    const bool is_invalid = is_stateid_error(answer->status());
    if (holder->stateid != stateid || (is_invalid && options.revision != session_.revision())) {
      continue;
    }
    if (is_invalid) {
      revoke(stateid, "the server has revoked it");
    } else if (forget) {
      holder->stateid = {};
    }
    co_return answer->ok() || is_invalid ? FileResult<void>() : answer->failure();
  }
}

AsyncResult<std::optional<RangeLock>> Locks::test_lock(const Caller& caller, const FileHandle& file,
                                                       LockOwner owner, RangeLock lock) {
  if (delegations_.is_trusted(file, access_for(lock.kind))) {
    co_return std::optional<RangeLock>();
  }
  const auto type = lock.kind == LockKind::shared ? wire::LockType::read : wire::LockType::write;
  Compound compound(wire::Opcode::lockt);
  compound.putfh(file).add<wire::Lockt>(
      {type, lock.range.first, length_of(lock.range), lock_owner(owner)}, kLockResultsSize);
  FileResult<CompoundResult> answer = co_await session_.call(caller, compound);
  if (!answer) {
    co_return answer.error();
  }
  if (answer->ok()) {
    co_return std::optional<RangeLock>();
  }
  if (answer->status() != Status::denied) {
    co_return answer->failure();
  }
  const auto results = answer->take_any<wire::Lockt>();
  const std::optional<RangeLock> other = results ? conflicting_lock(results->denied) : std::nullopt;
  if (!other) {
    co_return FileError{EIO};
  }
  co_return other;
}

Async<void> Locks::await_lock_notice(const Caller& caller, const FileHandle& file, LockOwner owner,
                                     Duration limit) {
  const Key key(file, owner);
  const TimePoint deadline = session_.scheduler().now() + limit;
  while (notices_.erase(key) == 0 && !session_.stopped() && !interrupted(caller.interruption) &&
         session_.scheduler().now() < deadline) {
    co_await noticed_.wait(caller.interruption, deadline - session_.scheduler().now());
  }
}

void Locks::inherit() {
  for (Record& record : session_.journal().inherit(RecordKind::lock_stateid)) {
    const auto holder = std::make_shared<Holder>();
    OpenState open = 0;
    record.read(holder->file, holder->owner, open, holder->stateid, holder->is_local,
                holder->first_claim);
    holder->open = opens_.find(open);
    holder->saved = std::move(record);
    if (holder->open) {
      holders_[Key(holder->file, holder->owner)] = holder;
    }
    if (holder->open && holder->is_local) {
      // It takes the holder's first turn, and waits for the session.
      session_.in_background(
          [this, holder](const Caller& task) { return claim_in_turn(task, holder); });
    }
  }
}

void Locks::inherit_locks(const FileHandle& file, LockOwner owner, const LockSet& held) {
  if (const auto found = holders_.find(Key(file, owner)); found != holders_.end()) {
    found->second->held = held;
  }
}

void Locks::notice(const FileHandle& file, std::string_view owner_name) {
  LockOwner owner = 0;
  if (std::from_chars(owner_name.begin(), owner_name.end(), owner).ec == std::errc()) {
    if (notices_.size() >= kMaxNotices) {
      notices_.clear();
    }
    notices_.emplace(file, owner);
  }
  noticed_.notify_all();
}

AsyncResult<Status> Locks::reclaim(const Caller& task, HolderPtr holder) {
  const Caller opener{.credentials = holder->open->opener, .interruption = task.interruption};
  const std::vector<RangeLock> locks = holder->held.all();
  for (const RangeLock& lock : locks) {
    const FileResult<CompoundResult> answer = co_await send_lock(opener, *holder, lock, true);
    if (!answer) {
      co_return answer.error();
    }
    if (!answer->ok()) {
      co_return answer->status();
    }
  }
  if (std::exchange(holder->is_local, false)) {
    save(*holder);
  }
  co_return Status::ok;
}

void Locks::lose(Holder& holder, std::string_view cause) {
  if (!holder.has_something_to_lose()) {
    return;
  }
  holder.held = {};
  holder.unlocking = false;
  for (const auto& [number, open] : opens_.all()) {
    if (open->file == holder.file) {
      open->lost_lock = true;
      opens_.save(*open);
    }
  }
  session_.revise();
  if (on_lost_) {
    on_lost_(holder.file, cause);
  }
}

Locks::HolderPtr Locks::lock_for_io(const HeldOpen& open, std::uint32_t access) const {
  HolderPtr best;
  for (const auto& [key, holder] : holders_of(open.file)) {
    if (!holder->held.empty() && opens_.is_current(holder->stateid) &&
        (holder->open->access & access) != 0 &&
        (!best || (holder->open.get() == &open && best->open.get() != &open))) {
      best = holder;
    }
  }
  return best;
}

void Locks::revoke(const HeldStateid& stateid, std::string_view cause) {
  if (!opens_.is_current(stateid)) {
    return;
  }
  for (const HolderPtr& holder : all()) {
    if (holder->stateid == stateid || (holder->open->stateid == stateid && !holder->is_local)) {
      if (const HeldStateid own = std::exchange(holder->stateid, {}); own != stateid) {
        releases_.free_stateid(own);
      }
      lose(*holder, cause);
    }
  }
  for (const auto& [number, open] : opens_.all()) {
    if (open->stateid == stateid) {
      open->stateid = {};
    }
  }
  releases_.free_stateid(stateid);
}

void Locks::save(Holder& holder) {
  session_.journal().save(holder.saved, RecordKind::lock_stateid, holder.file, holder.owner,
                          holder.open->number, holder.stateid, holder.is_local, holder.first_claim);
}

std::ranges::subrange<std::map<Locks::Key, Locks::HolderPtr>::const_iterator> Locks::holders_of(
    const FileHandle& file) const {
  if (holders_.empty()) {
    return {holders_.end(), holders_.end()};
  }
  return {holders_.lower_bound(Key(file, 0)), holders_.upper_bound(Key(file, ~LockOwner{0}))};
}

std::vector<Locks::HolderPtr> Locks::all() const {
  std::vector<HolderPtr> holders;
  holders.reserve(holders_.size());
  for (const auto& [key, holder] : holders_) {
    holders.push_back(holder);
  }
  return holders;
}

}  // namespace rpcrdma::client::v4
