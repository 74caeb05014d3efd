// The backchannel: which callback is sent when.

#include <algorithm>

#include "server/v4/state/transitions.hpp"

namespace rpcrdma::server::v4::state {
namespace {

wire::FileHandle handle_of(const FileKey& file) {
  return wire::FileHandle(std::as_bytes(std::span(file)));
}

/// Takes the most urgent operation from the client's queues. Returns false if they are empty.
bool take_operation(Tables& tables, Client& client, Callback& callback) {
  namespace cb = wire::callback;
  while (!client.recalls.empty()) {
    const auto found = client.delegations.find(client.recalls.front());
    client.recalls.pop_front();
    if (found != client.delegations.end() && found->second.phase == Delegation::Phase::recalled) {
      const auto& [number, delegation] = *found;
      callback.operation = cb::Recall::Arguments{stateid_of(client, number, kDelegationSeqid),
                                                 false, handle_of(delegation.file)};
      if (tables.sessions.contains(delegation.session)) {
        callback.referring = {{delegation.session, {delegation.granted_by}}};
      }
      return true;
    }
  }
  while (!client.queries.empty()) {
    const auto query = std::move(client.queries.front());
    client.queries.pop_front();
    if (const auto found = client.delegations.find(query->number);
        found != client.delegations.end()) {
      callback.operation = cb::Getattr::Arguments{handle_of(found->second.file),
                                                  {wire::Attribute::change, wire::Attribute::size}};
      callback.query = query;
      return true;
    }
    end_query(tables, client, *query, {});
  }
  if (!client.notifications.empty()) {
    refund(tables, client, cost_of(client.notifications.front().lock_owner.name));
    callback.operation = std::move(client.notifications.front());
    client.notifications.pop_front();
    return true;
  }
  if (const auto keep = std::exchange(client.keep_at_most, std::nullopt)) {
    callback.operation =
        cb::RecallAny::Arguments{*keep, {cb::kRecallAnyRead | cb::kRecallAnyWrite}};
    return true;
  }
  return false;
}

}  // namespace

void set_callback_target(Backchannel& channel, const wire::CallbackTarget& target) {
  const auto usable = std::ranges::find_if(target.sec_parms, [](const auto& security) {
    return security.flavor != wire::CallbackFlavor::gss;
  });
  channel.program = target.cb_program;
  channel.has_flavor = usable != target.sec_parms.end();
  channel.credentials.reset();
  if (channel.has_flavor && usable->flavor == wire::CallbackFlavor::sys) {
    channel.credentials = {usable->uid, usable->gid, usable->gids};
  }
}

std::optional<ConnectionId> callback_connection(const Session& session) {
  // The newest is the least likely to have died unnoticed.
  const auto found = std::find_if(session.connections.rbegin(), session.connections.rend(),
                                  [](const auto& connection) { return connection.second; });
  return found == session.connections.rend() ? std::nullopt : std::optional(found->first);
}

void queue_notify_lock(Tables& tables, Client& client,
                       wire::callback::NotifyLock::Arguments notification) {
  const std::size_t cost = cost_of(notification.lock_owner.name);
  if (client.notifications.size() < tables.limits.notifications_per_client &&
      can_afford(tables, client, cost)) {
    charge(tables, client, cost);
    client.notifications.push_back(std::move(notification));
  }
}

void send_notify_lock(Tables& tables, const FileKey& file, const StateOwner& owner) {
  Client& client = tables.clients.at(owner.clientid);
  queue_notify_lock(tables, client, {handle_of(file), owner});
  start_callbacks(tables, client);
}

void start_callbacks(Tables& tables, Client& client) {
  for (const SessionId id : client.sessions) {
    Session& session = tables.sessions.at(id);
    const auto connection = callback_connection(session);
    if (!connection || !session.back.has_flavor || session.back.busy) {
      continue;
    }
    Callback callback{client.id, *connection, id, session.minor_version, session.back};
    if (!take_operation(tables, client, callback)) {
      return;
    }
    session.back.busy = true;
    tables.deferred.callbacks.push_back(std::move(callback));
  }
}

void end_callback(Tables& tables, const Callback& callback, const CallbackReply& reply,
                  TimePoint now) {
  const CallbackOutcome outcome = reply.outcome;
  Client* client = find_client(tables, callback.client);
  if (client == nullptr) {
    return;
  }
  if (const auto found = tables.sessions.find(callback.session); found != tables.sessions.end()) {
    Session& session = found->second;
    session.back.busy = false;
    if (outcome == CallbackOutcome::lost) {
      // The next SEQUENCE tells the client, which then binds a connection again.
      if (session.connections.contains(callback.connection)) {
        session.connections[callback.connection] = false;
        update_status_flags(tables, *client);
      }
    } else if (outcome != CallbackOutcome::refused) {
      ++session.back.seqid;
    }
  }
  const auto* notification =
      std::get_if<wire::callback::NotifyLock::Arguments>(&callback.operation);
  if (notification != nullptr && outcome == CallbackOutcome::lost) {
    charge(tables, *client, cost_of(notification->lock_owner.name));
    client->notifications.push_front(*notification);
  } else if (const auto* recall =
                 std::get_if<wire::callback::Recall::Arguments>(&callback.operation)) {
    end_recall(tables, *client, recall->stateid.other.high, reply.status, now);
  } else if (callback.query) {
    end_query(tables, *client, *callback.query, reply.attributes);
  }
  start_callbacks(tables, *client);
}

}  // namespace rpcrdma::server::v4::state
