// Which callback goes out when. The only one is the notice that a lock may be free.

#include <algorithm>

#include "server/v4/state/rules.hpp"

namespace rpcrdma::server::v4::state {

void aim_backchannel(Backchannel& channel, const wire::CallbackTarget& target) {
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

void queue_notice(Tables& tables, Client& client, wire::callback::NotifyLock::Arguments notice) {
  const std::size_t cost = cost_of(notice.lock_owner.name);
  if (client.notices.size() < tables.limits.notices_per_client &&
      can_afford(tables, client, cost)) {
    charge(tables, client, cost);
    client.notices.push_back(std::move(notice));
  }
}

void send_notice(Tables& tables, const FileKey& file, const StateOwner& owner) {
  Client& client = tables.clients.at(owner.clientid);
  queue_notice(tables, client, {wire::FileHandle(std::as_bytes(std::span(file))), owner});
  start_callbacks(tables, client);
}

void start_callbacks(Tables& tables, Client& client) {
  for (const SessionId id : client.sessions) {
    Session& session = tables.sessions.at(id);
    const auto connection = callback_connection(session);
    if (!client.notices.empty() && connection && session.back.has_flavor && !session.back.busy) {
      session.back.busy = true;
      refund(tables, client, cost_of(client.notices.front().lock_owner.name));
      tables.duties.callbacks.push_back({*connection, id, session.minor_version, session.back,
                                         std::move(client.notices.front())});
      client.notices.pop_front();
    }
  }
}

void end_callback(Tables& tables, const Callback& callback, CallbackOutcome outcome) {
  Client* client = find_client(tables, callback.notice.lock_owner.clientid);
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
      }
    } else if (outcome != CallbackOutcome::refused) {
      ++session.back.sequence;
    }
  }
  if (outcome == CallbackOutcome::lost) {
    charge(tables, *client, cost_of(callback.notice.lock_owner.name));
    client->notices.push_front(callback.notice);
  }
  start_callbacks(tables, *client);
}

}  // namespace rpcrdma::server::v4::state
