// Locks that are taken under a delegation, with no call (RFC 8881 §10.4.2). No other client can
// have a conflicting one, and FileLocks keeps this mount's owners apart. The server is told of them
// before the delegation is returned.
//
// An exclusive lock needs a write delegation. A shared one needs only a read delegation, as on
// Linux's client, since an exclusive one elsewhere would first need an open for writing.

#include <algorithm>

#include "client/v4/state/locks.hpp"

namespace rpcrdma::client::v4 {

bool Locks::lock_locally(Holder& holder, const OpenPtr& through, RangeLock lock) {
  const std::uint32_t needed = access_for(lock.kind);
  const OpenPtr& open = holder.held.empty() ? through : holder.open;
  if (opens_.is_current(holder.stateid) || (!holder.is_local && !holder.held.empty()) ||
      through->lost_lock || (open->access & needed) == 0 ||
      !delegations_.is_trusted(holder.file, needed)) {
    return false;
  }
  if (!holder.has_local_locks()) {
    holder.open = open;
    holder.is_local = true;
    holder.first_claim.reset();
    save(holder);
  }
  holder.held.add(lock);
  return true;
}

bool Locks::has_local_locks(const FileHandle& file) const {
  return std::ranges::any_of(holders_of(file),
                             [](const auto& entry) { return entry.second->has_local_locks(); });
}

void Locks::lose_local_locks(const FileHandle& file) {
  for (const auto& [key, holder] : holders_of(file)) {
    if (holder->has_local_locks()) {
      lose(*holder, "the server has revoked its delegation");
    }
  }
}

Async<void> Locks::claim_all(const Caller& task, const FileHandle& file) {
  while (!session_.stopped()) {
    const auto holders = holders_of(file);
    const auto found = std::ranges::find_if(
        holders, [](const auto& entry) { return entry.second->has_local_locks(); });
    if (found == holders.end()) {
      break;
    }
    co_await claim_in_turn(task, found->second);
  }
}

Async<void> Locks::claim_in_turn(const Caller& task, HolderPtr holder) {
  const Caller opener{.credentials = holder->open->opener, .interruption = task.interruption};
  Work work = [this, holder](const Caller& caller) { return claim(caller, holder); };
  (void)co_await in_turn(opener, holder, std::move(work));
}

/// Ends with the holder's locks at the server, or lost. It fails only if the mount ends.
AsyncResult<void> Locks::claim(const Caller& caller, HolderPtr holder) {
  while (holder->is_local) {
    const FileResult<void> ready =
        co_await session_.await_ready(caller.interruption, std::nullopt, true);
    if (!ready || !holder->is_local) {
      co_return ready;
    }
    const std::uint64_t revision = session_.revision();
    const bool claimed = co_await send_claims(caller, holder);
    if (!session_.is_ready() || revision != session_.revision()) {
      continue;
    }
    if (!claimed) {
      lose(*holder, "the server has revoked its delegation");
    }
    holder->is_local = false;
    holder->first_claim.reset();
    save(*holder);
  }
  co_return {};
}

Async<bool> Locks::send_claims(const Caller& caller, const HolderPtr& claimant) {
  Holder& holder = *claimant;
  const OpenPtr open = holder.open;
  std::vector<RangeLock> locks = holder.held.all();

  // A predecessor's first LOCK may have been granted with a stateid that nobody heard, for a lock
  // that was being given up. Asking again gives the stateid, by which the lock is taken away.
  const bool starts_afresh = holder.first_claim && !opens_.is_current(holder.stateid);
  if (starts_afresh) {
    locks.insert(locks.begin(), *holder.first_claim);
  } else if (!locks.empty()) {
    holder.first_claim = locks.front();
    save(holder);
  }
  for (std::size_t index = 0; index < locks.size(); ++index) {
    const RangeLock lock = locks[index];
    const FileResult<void> opened = co_await ensure_open(caller, holder, open, lock.kind);
    if (!opened) {
      co_return false;
    }
    const FileResult<CompoundResult> answer = co_await send_lock(caller, holder, lock, false);
    if (!answer || !answer->ok()) {
      co_return false;
    }
    if (index == 0 && starts_afresh) {
      (void)co_await send_unlock(caller, claimant, lock.range, false);
    }
  }
  if (locks.empty()) {
    co_return true;
  }
  co_return co_await is_still_delegated(caller, holder.file);
}

/// If the delegation was revoked, another client may have had the locks before they were claimed.
Async<bool> Locks::is_still_delegated(const Caller& caller, const FileHandle& file) {
  const Delegations::HeldPtr delegation = delegations_.find_usable(file, wire::kShareRead);
  if (!delegation) {
    co_return false;
  }
  wire::TestStateid::Arguments arguments;
  arguments.stateids.push_back(delegation->stateid.value);
  Compound compound(wire::Opcode::test_stateid);
  compound.add<wire::TestStateid>(arguments);
  const CallOptions options{.revision = session_.revision(), .persistent = true};
  FileResult<CompoundResult> answer = co_await session_.call(caller, compound, options);
  const auto results = answer ? answer->take<wire::TestStateid>() : std::nullopt;
  co_return results && results->status_codes.size() == 1 && results->status_codes[0] == Status::ok;
}

}  // namespace rpcrdma::client::v4
