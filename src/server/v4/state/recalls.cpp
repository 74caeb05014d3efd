// Asking for delegations back, and revoking those that do not come (RFC 8881 §10.4.4 to §10.4.6).

#include <fmt/core.h>

#include <algorithm>

#include "server/v4/state/transitions.hpp"

namespace rpcrdma::server::v4::state {
namespace {

using Phase = Delegation::Phase;

/// A recall that was acknowledged is repeated too, since a reply may be an earlier call's cached
/// one.
constexpr Duration kRecallRetry = std::chrono::milliseconds(200);
constexpr Duration kRecallReminder = std::chrono::seconds(5);

/// A client that has denied a stateid this often never got the reply that granted it.
constexpr std::uint8_t kMaxDenials = 12;

constexpr Duration kTrimPause = std::chrono::seconds(5);
constexpr std::size_t kMaxQueriesPerClient = 256;

/// One record for each client that loses some, since a restart or a reload can cost it thousands.
void log_revocation(Tables& tables, const Client& client, const Delegation& delegation,
                    std::string_view why) {
  if (client.revoked_delegations == 1) {
    tables.deferred.log.push_back(
        {LogLevel::warn,
         "delegation_revoked",
         fmt::format("the client at {} has lost its delegation of inode {}, and is told so: {}",
                     client.peer.host(), delegation.ino, why),
         {{"peer", client.peer.to_string()}, {"inode", std::to_string(delegation.ino)}}});
  }
}

void queue_recall(Tables& tables, Client& client, StateNumber number, TimePoint now) {
  Delegation& delegation = client.delegations.at(number);
  set_delegation_due(tables, client, number, std::min(delegation.ends, now + kRecallReminder));
  if (!std::exchange(delegation.is_queued, true)) {
    client.recalls.push_back(number);
    start_callbacks(tables, client);
  }
}

void review_delegation(Tables& tables, Client& client, StateNumber number, TimePoint now) {
  Delegation& delegation = client.delegations.at(number);
  if (delegation.phase == Phase::held) {
    if ((delegation.lease && delegation.lease->was_used()) || has_open(client, delegation.file)) {
      return set_delegation_due(tables, client, number, now + tables.limits.idle_writer);
    }
    recall_delegation(tables, client, number, tables.lease_time, now);
  } else if (delegation.phase == Phase::recalled && now < delegation.ends &&
             !client.lease_expired) {
    queue_recall(tables, client, number, now);
  } else if (delegation.phase == Phase::recalled) {
    revoke_delegation(tables, client, number, "it did not return it in time", now);
  } else if (delegation.phase == Phase::revoked && client.shared->renewed() < delegation.ends) {
    set_delegation_due(tables, client, number, now + tables.lease_time);
  } else {
    // A client that has seen the flag for a whole lease is not going to free the stateid.
    drop_delegation(tables, client, number);
  }
}

/// Recalls the oldest of what a client has kept beyond what CB_RECALL_ANY allowed it.
void enforce_trim(Tables& tables, const Trim& trim, TimePoint now) {
  Client* client = find_client(tables, trim.client);
  if (client == nullptr) {
    return;
  }
  std::size_t left = client->delegations.size();
  for (auto next = client->delegations.begin(); left > trim.keep; --left) {
    const StateNumber number = (next++)->first;
    if (number <= trim.last_state) {
      recall_delegation(tables, *client, number, tables.lease_time, now);
    }
  }
}

/// The client that holds the most gives up a quarter.
void begin_trim(Tables& tables, TimePoint now) {
  const auto held_by = [](const auto& entry) {
    return entry.second.delegations.size() - entry.second.revoked_delegations;
  };
  const auto largest = std::ranges::max_element(tables.clients, {}, held_by);
  if (largest == tables.clients.end() || held_by(*largest) == 0) {
    return;
  }
  Client& client = largest->second;
  const std::size_t keep = held_by(*largest) * 3 / 4;
  tables.trim = {client.id, keep, tables.last_state, now + kTrimPause};
  client.keep_at_most = static_cast<std::uint32_t>(keep);
  start_callbacks(tables, client);
}

}  // namespace

void recall_delegation(Tables& tables, Client& client, StateNumber number, Duration timeout,
                       TimePoint now) {
  Delegation& delegation = client.delegations.at(number);
  if (delegation.phase > Phase::recalled) {
    return;
  }
  if (client.lease_expired) {
    return revoke_delegation(tables, client, number, "its lease has expired", now);
  }
  if (delegation.phase == Phase::held) {
    const std::lock_guard changing(*client.shared);
    delegation.phase = Phase::recalled;
    ++tables.delegation_counts.recalled;
  }
  delegation.ends = std::min(delegation.ends, now + timeout);
  queue_recall(tables, client, number, now);
}

void recall_lease(Tables& tables, storage::LeaseHolder holder, storage::RecallCause cause,
                  TimePoint now) {
  Client* client = find_client(tables, holder.client);
  if (client == nullptr || !client->delegations.contains(holder.number)) {
    return;
  }
  Delegation& delegation = client->delegations.at(holder.number);
  if (cause == storage::RecallCause::removed && delegation.phase == Phase::held &&
      !has_open(*client, delegation.file)) {
    const std::lock_guard changing(*client->shared);
    delegation.phase = Phase::removed;
    return set_delegation_due(tables, *client, holder.number, now + tables.lease_time);
  }
  // Once the kernel lets a local program in, the delegation is a lie.
  const bool is_local = cause == storage::RecallCause::local_open && tables.break_time.count() > 0;
  recall_delegation(tables, *client, holder.number,
                    is_local ? std::min(tables.break_time, tables.lease_time) : tables.lease_time,
                    now);
}

void revoke_delegation(Tables& tables, Client& client, StateNumber number, std::string_view why,
                       TimePoint now) {
  Delegation& delegation = client.delegations.at(number);
  if (delegation.phase == Phase::revoked) {
    return;
  }
  // The flag comes first: a client whose I/O is refused looks for the reason in its next SEQUENCE.
  ++client.revoked_delegations;
  ++tables.delegation_counts.revoked;
  update_status_flags(tables, client);
  rewrite_record(tables, client);
  log_revocation(tables, client, delegation, why);
  const std::lock_guard changing(*client.shared);
  end_protection(tables, client, delegation);
  delegation.phase = Phase::revoked;
  delegation.ends = now + tables.lease_time;
  set_delegation_due(tables, client, number, delegation.ends);
}

void end_recall(Tables& tables, Client& client, StateNumber number, std::optional<Status> answer,
                TimePoint now) {
  const auto found = client.delegations.find(number);
  if (found == client.delegations.end() || found->second.phase != Phase::recalled) {
    return;
  }
  Delegation& delegation = found->second;
  delegation.is_queued = false;
  const bool is_denied = answer == Status::bad_stateid || answer == Status::badhandle;
  delegation.denials = is_denied ? static_cast<std::uint8_t>(delegation.denials + 1) : 0;
  if (delegation.denials == kMaxDenials) {
    drop_delegation(tables, client, number);
  } else if (answer != Status::ok) {
    set_delegation_due(tables, client, number, std::min(delegation.due, now + kRecallRetry));
  }
}

std::shared_ptr<HolderQuery> ask_holder(Tables& tables, storage::LeaseHolder holder,
                                        std::uint64_t our_change) {
  Client* client = find_client(tables, holder.client);
  if (client == nullptr || client->lease_expired || !client->delegations.contains(holder.number) ||
      client->delegations.at(holder.number).phase != Phase::held ||
      client->queries.size() >= kMaxQueriesPerClient) {
    return nullptr;
  }
  auto query =
      std::make_shared<HolderQuery>(HolderQuery{.number = holder.number, .our_change = our_change});
  client->queries.push_back(query);
  start_callbacks(tables, *client);
  return query;
}

void end_query(Tables& tables, Client& client, HolderQuery& query, const wire::Fattr& told) {
  const auto found = client.delegations.find(query.number);
  if (found != client.delegations.end() && told.change && told.size) {
    Delegation& delegation = found->second;
    query.size = told.size;
    const bool is_modified = *told.change != delegation.change && *told.change != query.our_change;
    query.changes = is_modified ? ++delegation.changes : 0;
  }
  tables.deferred.tasks.emplace_back([answered = query.answered] { answered->fire(); });
}

void expire_delegations(Tables& tables, TimePoint now) {
  while (!tables.delegations_due.empty() && std::get<0>(*tables.delegations_due.begin()) <= now) {
    const auto [due, id, number] = *tables.delegations_due.begin();
    review_delegation(tables, tables.clients.at(id), number, now);
  }
  if (tables.trim && tables.trim->ends <= now) {
    enforce_trim(tables, *std::exchange(tables.trim, std::nullopt), now);
    tables.lacks_delegations = false;
  }
  if (!tables.trim && std::exchange(tables.lacks_delegations, false)) {
    begin_trim(tables, now);
  }
}

}  // namespace rpcrdma::server::v4::state
