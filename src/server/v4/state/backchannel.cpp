// The backchannel: which callback is sent when. The only one is CB_NOTIFY_LOCK.

#include <algorithm>

#include "server/v4/state/transitions.hpp"

namespace rpcrdma::server::v4::state {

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
  queue_notify_lock(tables, client, {wire::FileHandle(std::as_bytes(std::span(file))), owner});
  start_callbacks(tables, client);
}

void start_callbacks(Tables& tables, Client& client) {
  for (const SessionId id : client.sessions) {
    Session& session = tables.sessions.at(id);
    const auto connection = callback_connection(session);
    if (!client.notifications.empty() && connection && session.back.has_flavor &&
        !session.back.busy) {
      session.back.busy = true;
      refund(tables, client, cost_of(client.notifications.front().lock_owner.name));
      tables.deferred.callbacks.push_back({*connection, id, session.minor_version, session.back,
                                           std::move(client.notifications.front())});
      client.notifications.pop_front();
    }
  }
}

void end_callback(Tables& tables, const Callback& callback, CallbackOutcome outcome) {
  Client* client = find_client(tables, callback.notification.lock_owner.clientid);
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
  if (outcome == CallbackOutcome::lost) {
    charge(tables, *client, cost_of(callback.notification.lock_owner.name));
    client->notifications.push_front(callback.notification);
  }
  start_callbacks(tables, *client);
}

}  // namespace rpcrdma::server::v4::state
