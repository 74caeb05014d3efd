// Client ids. The numbered cases are those of RFC 8881 §18.35.4.

#include <algorithm>

#include "server/v4/state/transitions.hpp"

namespace rpcrdma::server::v4::state {
namespace {

Client* find_by_owner(Tables& tables, const std::map<std::string, ClientId>& index,
                      const std::string& owner) {
  const auto found = index.find(owner);
  return found == index.end() ? nullptr : find_client(tables, found->second);
}

bool has_state(const Client& client) {
  return !client.sessions.empty() || !client.opens.empty() || !client.delegated_files.empty();
}

wire::ExchangeId::Results exchange_results(const Client& client) {
  return {.clientid = client.id,
          .sequenceid = client.create_session_seqid + 1,
          .flags = wire::kExchgidUseNonPnfs | (client.confirmed ? wire::kExchgidConfirmedR : 0)};
}

Status check_exchange(const wire::ExchangeId::Arguments& arguments) {
  constexpr std::uint32_t kDefined = wire::kExchgidSuppMovedRefer | wire::kExchgidSuppMovedMigr |
                                     wire::kExchgidBindPrincStateid | wire::kExchgidMaskPnfs |
                                     wire::kExchgidUpdConfirmedRecA;
  if (arguments.state_protect.how == wire::StateProtectHow::ssv) {
    return Status::encr_alg_unsupp;
  }
  // A machine credential needs RPCSEC_GSS (§18.35.3).
  const bool is_valid = (arguments.flags & ~kDefined) == 0 && !arguments.co_ownerid.empty() &&
                        arguments.state_protect.how == wire::StateProtectHow::none;
  return is_valid ? Status::ok : Status::inval;
}

/// Cases 6 to 9. There is nothing that a client could update.
wire::ExchangeId::Results update_client(const Client* known, const SessionCaller& origin,
                                        const wire::ExchangeId::Arguments& arguments) {
  if (known == nullptr) {
    return {.status = Status::noent};
  }
  if (known->co_verifier != arguments.co_verifier) {
    return {.status = Status::not_same};
  }
  return known->principal == origin.principal ? exchange_results(*known)
                                              : wire::ExchangeId::Results{.status = Status::perm};
}

/// At a limit, the client that has been silent longest goes, if it holds no lease.
bool make_room_for_client(Tables& tables, const Address& host) {
  const auto of_host = tables.hosts.find(host);
  const bool host_is_full =
      of_host != tables.hosts.end() && of_host->second.clients >= tables.limits.clients_per_host;
  if (!host_is_full && tables.clients.size() < tables.limits.clients) {
    return true;
  }
  Client* oldest = nullptr;
  for (auto& [id, client] : tables.clients) {
    if ((client.lease_expired || !client.confirmed) &&
        (!host_is_full || client.peer.with_port(0) == host) &&
        (oldest == nullptr || client.shared->renewed() < oldest->shared->renewed())) {
      oldest = &client;
    }
  }
  if (oldest == nullptr) {
    return false;
  }
  drop_client(tables, *oldest);
  return true;
}

}  // namespace

Client* find_client(Tables& tables, ClientId id) {
  const auto found = tables.clients.find(id);
  return found == tables.clients.end() ? nullptr : &found->second;
}

Client& add_client(Tables& tables, Client added, TimePoint renewed) {
  const ClientId id = added.id;
  Client& client = tables.clients[id] = std::move(added);
  client.serial = ++tables.last_serial;
  (client.confirmed ? tables.confirmed : tables.unconfirmed)[client.owner] = id;
  client.host = &tables.hosts[client.peer.with_port(0)];
  ++client.host->clients;
  client.shared = std::make_shared<SharedClient>(client, renewed);
  client.next_review = renewed + tables.lease_time;
  set_due(tables, client, TimePoint::min());
  return client;
}

void drop_client(Tables& tables, Client& client) {
  client.shared->detach();
  while (!client.sessions.empty()) {
    drop_session(tables, client.sessions.back());
  }
  while (!client.opens.empty()) {
    drop_open(tables, client, client.opens.begin()->first);
  }
  while (!client.delegations.empty()) {
    drop_delegation(tables, client, client.delegations.begin()->first);
  }
  for (const auto& query : client.queries) {
    end_query(tables, client, *query, {});
  }
  if (client.confirmed) {
    forget_record(tables, client.owner);
  }
  (client.confirmed ? tables.confirmed : tables.unconfirmed).erase(client.owner);
  for (const auto& notification : client.notifications) {
    refund(tables, client, cost_of(notification.lock_owner.name));
  }
  if (--client.host->clients == 0) {
    tables.hosts.erase(client.peer.with_port(0));
  }
  tables.due.erase({client.due, client.id});
  tables.clients.erase(ClientId{client.id});
}

bool is_ownerid_conflict(const Tables& tables, const std::string& owner, wire::Verifier co_verifier,
                         const Address& peer) {
  const Address host = peer.with_port(0);
  if (const auto found = tables.confirmed.find(owner); found != tables.confirmed.end()) {
    const Client& known = tables.clients.at(found->second);
    if (known.co_verifier == co_verifier || known.peer.with_port(0) == host ||
        known.other_hosts.contains(host)) {
      return false;
    }
    if (has_state(known) && !known.lease_expired) {
      return true;
    }
  }
  const auto awaited = tables.awaited.find(owner);
  return awaited != tables.awaited.end() && !awaited->second.host.empty() &&
         awaited->second.co_verifier != co_verifier && awaited->second.host != peer.host();
}

void confirm_client(Tables& tables, Client& client) {
  if (Client* earlier = find_by_owner(tables, tables.confirmed, client.owner)) {
    drop_client(tables, *earlier);
  }
  tables.unconfirmed.erase(client.owner);
  tables.confirmed[client.owner] = client.id;
  client.confirmed = true;
}

wire::ExchangeId::Results exchange_id(Tables& tables, const SessionCaller& origin,
                                      const wire::ExchangeId::Arguments& arguments,
                                      ClientId fresh) {
  if (const Status status = check_exchange(arguments); status != Status::ok) {
    return {.status = status};
  }
  if (is_ownerid_conflict(tables, arguments.co_ownerid, arguments.co_verifier, origin.peer)) {
    return {.status = Status::clid_inuse};
  }
  Client* known = find_by_owner(tables, tables.confirmed, arguments.co_ownerid);
  if ((arguments.flags & wire::kExchgidUpdConfirmedRecA) != 0) {
    return update_client(known, origin, arguments);
  }
  if (known != nullptr && known->principal != origin.principal) {  // Case 3.
    if (has_state(*known) && !known->lease_expired) {
      return {.status = Status::clid_inuse};
    }
    drop_client(tables, *known);
  } else if (known != nullptr && known->co_verifier == arguments.co_verifier) {  // Case 2.
    if (known->other_hosts.size() < tables.limits.connections_per_session) {
      known->other_hosts.insert(origin.peer.with_port(0));
    }
    return exchange_results(*known);
  }
  // A client that has restarted (case 5) keeps its old state until it confirms the new id.
  if (Client* pending =
          find_by_owner(tables, tables.unconfirmed, arguments.co_ownerid)) {  // Case 4.
    drop_client(tables, *pending);
  }
  if (tables.clients.contains(fresh) || !make_room_for_client(tables, origin.peer.with_port(0))) {
    return {.status = Status::delay};
  }
  return exchange_results(add_client(tables,
                                     {.id = fresh,
                                      .owner = arguments.co_ownerid,
                                      .co_verifier = arguments.co_verifier,
                                      .principal = origin.principal,
                                      .peer = origin.peer},
                                     origin.now));
}

Status destroy_client(Tables& tables, ClientId id) {
  Client* client = find_client(tables, id);
  if (client == nullptr) {
    return Status::stale_clientid;
  }
  // Delegations do not count: a client that is leaving would only keep others waiting with them.
  if (!client->sessions.empty() || !client->opens.empty()) {
    return Status::clientid_busy;
  }
  drop_client(tables, *client);
  return Status::ok;
}

}  // namespace rpcrdma::server::v4::state
