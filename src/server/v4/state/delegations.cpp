// Granting and ending delegations (RFC 8881 §10.2, §10.4). recalls.cpp has asking for them back.

#include <algorithm>

#include "server/v4/state/transitions.hpp"

namespace rpcrdma::server::v4::state {
namespace {

using Why = wire::WhyNoDelegation;

bool can_be_recalled(const Tables& tables, const Client& client) {
  return std::ranges::any_of(client.sessions, [&](SessionId id) {
    const Session& session = tables.sessions.at(id);
    return session.back.has_flavor && callback_connection(session);
  });
}

/// A client that has lost a delegation may not know which, so it reclaims none.
bool may_reclaim_delegation(const Tables& tables, const Client& client) {
  return check_grace(tables, client, kDelegations, true) == Status::ok &&
         (tables.awaited.at(client.owner).holdings & kRevokedDelegations) == 0;
}

bool has_room_for_delegation(const Tables& tables, const Client& client) {
  const std::size_t most = tables.limits.delegations;
  return tables.delegations < most && client.host->delegations < most / 2 &&
         client.delegations.size() < most / 4;
}

bool is_same_grantee(const Grantee& one, const Grantee& other) {
  return one.queue_id == other.queue_id && one.terms == other.terms &&
         one.opener.peer == other.opener.peer && one.opener.claimed == other.opener.claimed &&
         one.opener.any_port == other.opener.any_port && one.opener.open == other.opener.open;
}

}  // namespace

bool conflicts_with_opens(const Tables& tables, ClientId id, std::string_view file, bool writes) {
  const auto found = tables.files.find(file);
  if (found == tables.files.end()) {
    return false;
  }
  return std::ranges::any_of(found->second.opens, [&](const auto& entry) {
    const Open& open = tables.clients.at(entry.first.clientid).opens.at(entry.second);
    return entry.first.clientid != id && (writes || (open.access & wire::kShareWrite) != 0 ||
                                          (open.deny & wire::kShareRead) != 0);
  });
}

std::optional<Why> why_not_delegate(Tables& tables, const DelegationRequest& request) {
  Client* client = find_client(tables, request.client);
  if (client == nullptr) {
    return Why::resource;
  }
  if (const auto held = client->delegated_files.find(request.file);
      held != client->delegated_files.end()) {
    const bool is_upgrade = request.writes && !client->delegations.at(held->second).writes;
    return is_upgrade ? Why::not_supp_upgrade : Why::contention;
  }
  const bool is_in_order = request.reclaim ? may_reclaim_delegation(tables, *client)
                                           : !in_grace(tables) && can_be_recalled(tables, *client);
  if (!is_in_order || client->revoked_delegations > 0) {
    return Why::resource;
  }
  // A client that is writing the file would break the kernel's read lease.
  const auto file = tables.files.find(request.file);
  if ((!request.writes && file != tables.files.end() && file->second.access.write > 0) ||
      conflicts_with_opens(tables, request.client, request.file, request.writes)) {
    return Why::contention;
  }
  if (!has_room_for_delegation(tables, *client)) {
    tables.lacks_delegations = true;
    return Why::resource;
  }
  return std::nullopt;
}

Delegation& add_delegation(Tables& tables, Client& client, StateNumber number, Delegation added,
                           const Grantee& grantee) {
  if (!client.last_grantee || !is_same_grantee(*client.last_grantee, grantee)) {
    client.last_grantee = std::make_shared<const Grantee>(grantee);
  }
  added.grantee = client.last_grantee;
  const std::lock_guard changing(*client.shared);
  Delegation& delegation = client.delegations[number] = std::move(added);
  if (delegation.phase == Delegation::Phase::revoked) {
    ++client.revoked_delegations;
  } else {
    client.delegated_files.emplace(delegation.file, number);
  }
  ++tables.delegations;
  tables.write_delegations += delegation.writes ? 1 : 0;
  ++client.host->delegations;
  return delegation;
}

Result<Stateid, Why> delegate(Tables& tables, const DelegationRequest& request,
                              const storage::GrantedLease& granted) {
  if (const auto why = why_not_delegate(tables, request)) {
    return *why;
  }
  // Its recall may have come already, and found nothing here.
  if (granted.lease->is_recalled()) {
    return Why::contention;
  }
  Client& client = tables.clients.at(request.client);
  add_delegation(tables, client, request.number,
                 {.file = FileKey(request.file),
                  .writes = request.writes,
                  .lease = granted.lease,
                  .ino = granted.attributes.ino,
                  .change = granted.attributes.change,
                  .session = request.session,
                  .granted_by = request.granted_by},
                 {request.opener, granted.attributes.file_system, granted.terms});
  if (request.writes) {
    set_delegation_due(tables, client, request.number, request.now + tables.limits.idle_writer);
  }
  ++tables.delegation_counts.granted;
  record_holdings(tables, client, kOpens | kDelegations);
  return stateid_of(client, request.number, kDelegationSeqid);
}

void set_delegation_due(Tables& tables, Client& client, StateNumber number, TimePoint due) {
  tables.delegations_due.erase(
      {std::exchange(client.delegations.at(number).due, due), client.id, number});
  if (due != TimePoint::max()) {
    tables.delegations_due.emplace(due, client.id, number);
  }
}

void end_protection(Tables& tables, Client& client, Delegation& delegation) {
  if (delegation.lease) {
    tables.deferred.releases.push_back(
        {.queue_id = delegation.grantee->queue_id, .lease = std::move(delegation.lease)});
  }
  if (delegation.phase != Delegation::Phase::revoked) {
    client.delegated_files.erase(delegation.file);
  }
}

void drop_delegation(Tables& tables, Client& client, StateNumber number) {
  set_delegation_due(tables, client, number, TimePoint::max());
  const std::lock_guard changing(*client.shared);
  Delegation& delegation = client.delegations.at(number);
  end_protection(tables, client, delegation);
  if (delegation.phase == Delegation::Phase::revoked && --client.revoked_delegations == 0) {
    update_status_flags(tables, client);
    rewrite_record(tables, client);
  }
  --tables.delegations;
  tables.write_delegations -= delegation.writes ? 1 : 0;
  --client.host->delegations;
  client.delegations.erase(number);
}

Status return_delegation(Tables& tables, ClientId id, std::string_view file,
                         const Stateid& stateid) {
  const auto found_state = find_stateid(tables, id, stateid, file);
  if (!found_state || found_state->delegation == nullptr) {
    return found_state ? Status::bad_stateid : found_state.error();
  }
  drop_delegation(tables, *found_state->client, found_state->number);
  return Status::ok;
}

}  // namespace rpcrdma::server::v4::state
