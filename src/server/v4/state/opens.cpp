// Opens and their share reservations.

#include <algorithm>

#include "server/v4/state/transitions.hpp"

namespace rpcrdma::server::v4::state {
namespace {

void recount(File::Shares& shares, std::uint32_t before, std::uint32_t after) {
  shares.read = shares.read + (after & wire::kShareRead) - (before & wire::kShareRead);
  shares.write = shares.write + after / wire::kShareWrite - before / wire::kShareWrite;
}

/// Needs the lock on the client's stateids.
void set_shares(Tables& tables, Client& client, File& file, Open& open, std::uint32_t access,
                std::uint32_t deny) {
  recount(file.access, open.access, access);
  recount(file.deny, open.deny, deny);
  client.deny_opens = client.deny_opens + (deny != 0 ? 1 : 0) - (open.deny != 0 ? 1 : 0);
  tables.deny_opens = tables.deny_opens + (deny != 0 ? 1 : 0) - (open.deny != 0 ? 1 : 0);
  if (open.deny != 0 && client.deny_opens == 0) {
    set_due(tables, client, TimePoint::min());  // So that deny modes leave its record.
  }
  open.access = access;
  open.deny = deny;
}

std::uint32_t holdings_of(const OpenRequest& request) {
  return request.deny != 0 ? kOpens | kDenyModes : kOpens;
}

/// The share reservation check. An owner's own earlier open counts too (RFC 8881 §9.7).
bool is_share_denied(const Tables& tables, const OpenRequest& request) {
  const auto found = tables.files.find(request.file);
  return found != tables.files.end() && ((request.access & found->second.deny.bits()) != 0 ||
                                         (request.deny & found->second.access.bits()) != 0);
}

/// A courtesy client, whose lease has expired, is dropped once it conflicts with another client's
/// open.
void drop_conflicting_courtesy_clients(Tables& tables, const OpenRequest& request) {
  std::set<ClientId> conflicting;
  for (const auto& [owner, number] : tables.files.at(request.file).opens) {
    const Client& client = tables.clients.at(owner.clientid);
    if (client.lease_expired && (client.opens.at(number).access & request.deny) != 0) {
      conflicting.insert(client.id);
    }
  }
  for (const ClientId id : conflicting) {
    drop_client(tables, tables.clients.at(id));
  }
}

bool has_revoked_locks(const Client& client, const Open& open) {
  return std::ranges::any_of(open.locks,
                             [&](StateNumber number) { return client.locks.at(number).revoked; });
}

StatusOr<FoundStateid> find_open(Tables& tables, ClientId id, std::string_view file,
                                 const Stateid& stateid) {
  auto found_state = find_stateid(tables, id, stateid, file);
  return found_state && found_state->open == nullptr ? Status::bad_stateid : found_state;
}

}  // namespace

bool has_open(const Client& client, std::string_view file) {
  const auto first = client.open_files.lower_bound({file, 0});
  return first != client.open_files.end() && first->first == file;
}

StateOnFile state_on(const Binding& binding, std::string_view file) {
  return binding.table->client->read(binding.part, [&](const Client* client) {
    if (client == nullptr) {
      return StateOnFile();
    }
    const auto delegated = client->delegated_files.find(file);
    return StateOnFile{has_open(*client, file), delegated != client->delegated_files.end()
                                                    ? client->delegations.at(delegated->second).ino
                                                    : 0};
  });
}

Status may_open(Tables& tables, const OpenRequest& request) {
  const Client* client = find_client(tables, request.owner.clientid);
  if (client == nullptr) {
    return Status::badsession;
  }
  if (const Status status = check_grace(tables, *client, holdings_of(request), request.reclaim);
      status != Status::ok) {
    return status;
  }
  if (!can_afford(tables, *client, cost_of(request.owner.name))) {
    return Status::nospc;
  }
  if (is_share_denied(tables, request)) {
    drop_conflicting_courtesy_clients(tables, request);
  }
  if (is_share_denied(tables, request)) {
    return request.reclaim ? Status::reclaim_conflict : Status::share_denied;
  }
  return Status::ok;
}

Open& add_open(Tables& tables, Client& client, StateNumber number, Open added) {
  const std::uint32_t access = std::exchange(added.access, 0);
  const std::uint32_t deny = std::exchange(added.deny, 0);
  const std::lock_guard changing(*client.shared);
  Open& open = client.opens[number] = std::move(added);
  client.open_files.emplace(open.file, number);
  File& file = tables.files[open.file];
  file.opens[{client.id, open.owner}] = number;
  set_shares(tables, client, file, open, access, deny);
  ++tables.opens;
  ++client.host->opens;
  charge(tables, client, cost_of(open.owner));
  return open;
}

StatusOr<Stateid> open(Tables& tables, const OpenRequest& request) {
  if (const Status status = may_open(tables, request); status != Status::ok) {
    return status;
  }
  Client& client = tables.clients.at(request.owner.clientid);
  File& file = tables.files[request.file];
  file.queue_id = request.queue_id;
  file.ino = request.ino;
  if (!file.hold && client.host->opens < tables.limits.holding_opens_per_host) {
    file.hold = request.hold;
  }
  if (!request.name.empty()) {
    file.name = request.name;
  }
  const std::lock_guard changing(*client.shared);
  if (!file.opens.contains(request.owner)) {
    add_open(tables, client, ++tables.last_state, {request.file, request.owner.name});
  }
  const StateNumber number = file.opens.at(request.owner);
  Open& held = client.opens.at(number);
  set_shares(tables, client, file, held, held.access | request.access, held.deny | request.deny);
  const auto earlier = static_cast<std::uint32_t>(
      held.opener.claimed == request.caller.claimed ? held.opener.open : storage::Access::none);
  held.opener = request.caller;
  held.opener.open = static_cast<storage::Access>(earlier | request.access);
  held.seqid = next_seqid(held.seqid);
  record_holdings(tables, client, holdings_of(request));
  return stateid_of(client, number, held.seqid);
}

StatusOr<Stateid> downgrade(Tables& tables, ClientId id, std::string_view file,
                            const wire::OpenDowngrade::Arguments& arguments) {
  const auto found_state = find_open(tables, id, file, arguments.stateid);
  if (!found_state) {
    return found_state.error();
  }
  Open& held = *found_state->open;
  const std::uint32_t access = arguments.share_access & ~(wire::kWantMask | wire::kWantLaterMask);
  if (access == 0 || (access & ~held.access) != 0 || (arguments.share_deny & ~held.deny) != 0) {
    return Status::inval;
  }
  const std::lock_guard changing(*found_state->client->shared);
  set_shares(tables, *found_state->client, tables.files.at(held.file), held, access,
             arguments.share_deny);
  held.opener.open =
      static_cast<storage::Access>(static_cast<std::uint32_t>(held.opener.open) & access);
  held.seqid = next_seqid(held.seqid);
  return stateid_of(*found_state->client, found_state->number, held.seqid);
}

Status close(Tables& tables, ClientId id, std::string_view file, const Stateid& stateid) {
  const auto found_state = find_open(tables, id, file, stateid);
  if (!found_state) {
    return found_state.error();
  }
  drop_open(tables, *found_state->client, found_state->number);
  return Status::ok;
}

bool evict_open(Tables& tables, Client& client, StateNumber number) {
  Open& held = client.opens.at(number);
  const FileKey key = held.file;
  const std::size_t ranges = client.ranges;
  for (const StateNumber taken : held.locks) {
    if (OwnerLocks& locks = client.locks.at(taken); !locks.ranges.empty()) {
      revoke_locks(tables, client, locks);
    }
  }
  if (has_revoked_locks(client, held)) {
    const std::lock_guard changing(*client.shared);
    set_shares(tables, client, tables.files.at(key), held, held.access, 0);
  } else {
    drop_open(tables, client, number);
  }
  const auto is_evicted = [&](const auto& entry) {
    const Client& holder = tables.clients.at(entry.first.clientid);
    return has_revoked_locks(holder, holder.opens.at(entry.second));
  };
  if (const auto left = tables.files.find(key);
      left != tables.files.end() && std::ranges::all_of(left->second.opens, is_evicted)) {
    tables.deferred.releases.push_back(
        {.queue_id = left->second.queue_id, .hold = std::move(left->second.hold)});
  }
  return client.ranges < ranges;
}

void drop_open(Tables& tables, Client& client, StateNumber number) {
  Open& held = client.opens.at(number);
  const auto place = tables.files.find(held.file);
  File& file = place->second;
  drop_waiters(tables, file, number);
  const std::lock_guard changing(*client.shared);
  for (const StateNumber taken : std::exchange(held.locks, {})) {
    OwnerLocks& locks = client.locks.at(taken);
    locks.opens.erase(number);
    refund(tables, client, kSmallCost);
    if (locks.opens.empty()) {
      drop_locks(tables, client, taken);
    }
  }
  set_shares(tables, client, file, held, 0, 0);
  file.opens.erase({client.id, held.owner});
  --tables.opens;
  --client.host->opens;
  refund(tables, client, cost_of(held.owner));
  if (file.opens.empty()) {
    tables.deferred.releases.push_back(
        {file.queue_id, held.file, std::move(file.mirror), {}, std::move(file.hold)});
    tables.polled.erase(held.file);
    tables.files.erase(place);
  }
  client.open_files.erase({held.file, number});
  client.opens.erase(number);
}

}  // namespace rpcrdma::server::v4::state
