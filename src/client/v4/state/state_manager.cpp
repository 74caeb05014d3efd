#include "client/v4/state/state.hpp"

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

std::optional<Outcome<Grant>> State::choose_now(const Caller& caller, Use use) const {
  const std::uint32_t access = use.access;
  const OpenPtr open = opens_.find(caller.open_state);
  // An unmount closes files that still have data queued, and forgets whether they lost a lock.
  if (access == wire::kShareWrite && (open ? open->lost_lock : caller.open_state != 0)) {
    return Failure{EIO};
  }
  if (!open) {
    return Grant();
  }
  if (const Locks::HolderPtr guard = use.under_a_lock ? locks_.guard_of(*open, access) : nullptr) {
    return guard->grant;
  }
  if ((open->access & access) == 0 || open->refused_in == session_.epoch()) {
    return Grant();
  }
  return opens_.is_good(open->grant) ? std::optional(open->grant) : std::nullopt;
}

Pending<Grant> State::choose(const Caller& caller, Use use) {
  for (;;) {
    const std::optional<Duration>& patience = session_.settings().patience;
    const auto deadline =
        patience ? std::optional(session_.scheduler().now() + *patience) : std::nullopt;
    const Outcome<void> ready =
        co_await session_.await_ready(caller.interruption, deadline, use.for_queued_data);
    if (!ready) {
      co_return ready.error();
    }
    if (const std::optional<Outcome<Grant>> chosen = choose_now(caller, use)) {
      co_return *chosen;
    }
    const OpenPtr open = opens_.find(caller.open_state);
    const CallOptions options{.for_queued_data = use.for_queued_data};
    const Outcome<Status> status =
        co_await opens_.reopen(caller.interruption, open, wire::OpenClaimType::fh, options);
    if (!status) {
      co_return status.error();
    }
    // Its mode may have changed since. The server then judges each call, as in version 3.
    if (*status != Status::ok) {
      open->refused_in = session_.epoch();
    }
  }
}

bool State::relies_on(const Grant& grant) const {
  const auto is_of_open = [&](const auto& entry) { return entry.second->grant == grant; };
  const auto is_of_lock = [&](const Locks::HolderPtr& holder) {
    return holder->grant == grant && !holder->held.empty();
  };
  return opens_.is_good(grant) && (std::ranges::any_of(opens_.all(), is_of_open) ||
                                   std::ranges::any_of(locks_.all(), is_of_lock));
}

Async<std::optional<State::Reclaimed>> State::reclaim(const Caller& task) {
  const CallOptions options{.persistent = true, .for_upkeep = true};
  Reclaimed reclaimed;
  const std::vector<Locks::HolderPtr> holders = locks_.all();
  for (const Locks::HolderPtr& holder : holders) {
    Outcome<Status> status = Status::ok;
    if (holder->has_something_to_lose() && !opens_.is_good(holder->open->grant)) {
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
  const std::map<OpenState, OpenPtr> opens = opens_.all();
  for (const auto& [number, open] : opens) {
    Outcome<Status> status = Status::ok;
    if (!opens_.is_good(open->grant) && opens_.find(number)) {
      status =
          co_await opens_.reopen(task.interruption, open, wire::OpenClaimType::previous, options);
    }
    if (!session_.id()) {
      co_return std::nullopt;
    }
    if (status && *status == Status::no_grace) {
      break;
    }
    reclaimed.opens += opens_.is_good(open->grant) ? 1U : 0U;
  }
  co_return reclaimed;
}

void State::lose_all(std::string_view cause) {
  for (const Locks::HolderPtr& holder : locks_.all()) {
    locks_.lose(*holder, cause);
  }
}

Async<void> State::audit(const Caller& task) {
  std::vector<Grant> grants;
  for (const Locks::HolderPtr& holder : locks_.all()) {
    grants.push_back(holder->grant);
  }
  for (const auto& [number, open] : opens_.all()) {
    grants.push_back(open->grant);
  }
  std::erase_if(grants, [this](const Grant& grant) { return !opens_.is_good(grant); });
  for (std::span<const Grant> rest = grants; !rest.empty();) {
    const std::span<const Grant> batch = rest.first(std::min(rest.size(), kStatesInATest));
    rest = rest.subspan(batch.size());
    wire::TestStateid::Arguments arguments;
    for (const Grant& grant : batch) {
      arguments.stateids.push_back(grant.id);
    }
    Compound compound(wire::Opcode::test_stateid);
    compound.add<wire::TestStateid>(arguments, 12 + 4 * batch.size());
    Outcome<Answer> answer = co_await session_.call(task, compound);
    const auto results = answer ? answer->take<wire::TestStateid>() : std::nullopt;
    if (!results || results->status_codes.size() != batch.size()) {
      co_return;
    }
    for (std::size_t index = 0; index < batch.size(); ++index) {
      if (disowns_state(results->status_codes[index])) {
        locks_.revoke(batch[index], "the server has revoked it");
      }
    }
  }
}

}  // namespace rpcrdma::client::v4
