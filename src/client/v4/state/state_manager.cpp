#include "client/v4/state/state_manager.hpp"

#include <algorithm>
#include <span>

namespace rpcrdma::client::v4 {
namespace {

constexpr std::size_t kStatesInATest = 128;

std::string_view cause_of_refused_reclaim(Status status) {
  switch (status) {
    case Status::no_grace:
    case Status::reclaim_bad:
      return "the lease ran out, or the server restarted and its grace period was missed";
    case Status::denied:
    case Status::reclaim_conflict:
      return "another took it while the server restarted";
    default:
      return "the server restarted, and would not give it back";
  }
}

}  // namespace

std::optional<FileResult<HeldStateid>> StateManager::select_stateid_now(const Caller& caller,
                                                                        Use use) const {
  const std::uint32_t access = use.access;
  const OpenPtr open = opens_.find(caller.open_state);
  // An unmount closes files that still have data queued, and forgets whether they lost a lock.
  if (access == wire::kShareWrite && (open ? open->lost_lock : caller.open_state != 0)) {
    return FileError{EIO};
  }
  if (!open) {
    return HeldStateid();
  }
  const bool has_local_locks = use.under_a_lock && locks_.has_local_locks(open->file);
  const Delegations::HeldPtr delegation = has_local_locks || !opens_.is_current(open->stateid)
                                              ? delegations_.find_usable(open->file, access)
                                              : nullptr;
  const bool is_delegated = delegation && opens_.is_current(delegation->stateid);
  if (is_delegated && has_local_locks) {
    return delegation->stateid;
  }
  if (const Locks::HolderPtr lock =
          use.under_a_lock ? locks_.lock_for_io(*open, access) : nullptr) {
    return lock->stateid;
  }
  if ((open->access & access) == 0 || open->refused_in == session_.epoch()) {
    return HeldStateid();
  }
  if (is_delegated) {
    return delegation->stateid;
  }
  return opens_.is_current(open->stateid) ? std::optional(open->stateid) : std::nullopt;
}

AsyncResult<HeldStateid> StateManager::select_stateid(const Caller& caller, Use use) {
  for (;;) {
    const std::optional<Duration>& timeout = session_.settings().timeout;
    const auto deadline =
        timeout ? std::optional(session_.scheduler().now() + *timeout) : std::nullopt;
    const FileResult<void> ready =
        co_await session_.await_ready(caller.interruption, deadline, use.for_queued_data);
    if (!ready) {
      co_return ready.error();
    }
    if (const std::optional<FileResult<HeldStateid>> chosen = select_stateid_now(caller, use)) {
      co_return *chosen;
    }
    const OpenPtr open = opens_.find(caller.open_state);
    const CallOptions options{.for_queued_data = use.for_queued_data};
    const FileResult<Status> status =
        co_await opens_.reopen(caller.interruption, open, wire::OpenClaimType::fh, options);
    if (!status) {
      co_return status.error();
    }
    // The file's mode may have changed since the open. Calls then use the anonymous stateid, and
    // the server checks each one, as in version 3.
    if (*status != Status::ok) {
      open->refused_in = session_.epoch();
    }
  }
}

bool StateManager::relies_on(const HeldStateid& stateid) const {
  const auto is_of_open = [&](const auto& entry) { return entry.second->stateid == stateid; };
  const auto is_of_lock = [&](const Locks::HolderPtr& holder) {
    return holder->stateid == stateid && !holder->held.empty();
  };
  return opens_.is_current(stateid) &&
         (std::ranges::any_of(opens_.all(), is_of_open) ||
          std::ranges::any_of(locks_.all(), is_of_lock) || delegation_with(stateid));
}

Delegations::HeldPtr StateManager::delegation_with(const HeldStateid& stateid) const {
  for (const auto& [number, open] : opens_.all()) {
    if (Delegations::HeldPtr delegation = delegations_.find_usable(open->file, wire::kShareRead);
        delegation && delegation->stateid == stateid) {
      return delegation;
    }
  }
  return nullptr;
}

void StateManager::revoke(const HeldStateid& stateid) {
  const Delegations::HeldPtr delegation = delegation_with(stateid);
  if (!delegation) {
    locks_.revoke(stateid, "the server has revoked it");
    return;
  }
  delegation->is_revoked = true;
  delegations_.give_back(*delegation, Releases::kAtOnce);
  locks_.lose_local_locks(delegation->file);
}

Async<void> StateManager::claim(const Caller& task, const FileHandle& file) {
  const CallOptions options{.persistent = true};
  do {
    (void)co_await session_.await_ready(task.interruption, std::nullopt, true);
    co_await opens_.claim_all(task, file, options);
  } while (!session_.is_ready() && !session_.stopped());
  co_await locks_.claim_all(task, file);
}

Async<std::optional<StateManager::Reclaimed>> StateManager::reclaim(const Caller& task) {
  const CallOptions options{.persistent = true, .for_recovery = true};
  Reclaimed reclaimed;
  const std::vector<Locks::HolderPtr> holders = locks_.all();
  for (const Locks::HolderPtr& holder : holders) {
    FileResult<Status> status = Status::ok;
    if (holder->has_something_to_lose() && !opens_.is_current(holder->open->stateid)) {
      status = co_await opens_.reopen(task.interruption, holder->open,
                                      wire::OpenClaimType::previous, options);
    }
    if (status && *status == Status::ok) {
      status = co_await locks_.reclaim(task, holder);
    }
    if (!session_.id()) {
      co_return std::nullopt;
    }
    if (!status || *status != Status::ok) {
      locks_.lose(*holder, cause_of_refused_reclaim(status ? *status : Status::io));
    }
    reclaimed.locks += holder->held.size();
  }
  co_await opens_.reclaim_all(task, options);
  if (!session_.id()) {
    co_return std::nullopt;
  }
  for (const auto& [number, open] : opens_.all()) {
    reclaimed.opens += opens_.is_current(open->stateid) ? 1U : 0U;
  }
  co_return reclaimed;
}

void StateManager::lose_all(std::string_view cause) {
  for (const Locks::HolderPtr& holder : locks_.all()) {
    locks_.lose(*holder, cause);
  }
}

Async<void> StateManager::test_stateids(const Caller& task) {
  std::vector<HeldStateid> stateids;
  for (const Locks::HolderPtr& holder : locks_.all()) {
    stateids.push_back(holder->stateid);
  }
  for (const auto& [number, open] : opens_.all()) {
    stateids.push_back(open->stateid);
    if (const auto delegation = delegations_.find_usable(open->file, wire::kShareRead)) {
      stateids.push_back(delegation->stateid);
    }
  }
  std::erase_if(stateids,
                [this](const HeldStateid& stateid) { return !opens_.is_current(stateid); });
  for (std::span<const HeldStateid> rest = stateids; !rest.empty();) {
    const std::span<const HeldStateid> batch = rest.first(std::min(rest.size(), kStatesInATest));
    rest = rest.subspan(batch.size());
    wire::TestStateid::Arguments arguments;
    for (const HeldStateid& stateid : batch) {
      arguments.stateids.push_back(stateid.value);
    }
    Compound compound(wire::Opcode::test_stateid);
    compound.add<wire::TestStateid>(arguments, 12 + 4 * batch.size());
    FileResult<CompoundResult> answer = co_await session_.call(task, compound);
    const auto results = answer ? answer->take<wire::TestStateid>() : std::nullopt;
    if (!results || results->status_codes.size() != batch.size()) {
      co_return;
    }
    for (std::size_t index = 0; index < batch.size(); ++index) {
      if (is_stateid_error(results->status_codes[index])) {
        revoke(batch[index]);
      }
    }
  }
}

}  // namespace rpcrdma::client::v4
