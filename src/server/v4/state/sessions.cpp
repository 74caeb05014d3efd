// Sessions and their connections.

#include <algorithm>

#include "server/v4/state/transitions.hpp"

namespace rpcrdma::server::v4::state {
namespace {

/// A call with AUTH_NONE that has only a SEQUENCE, and its reply.
constexpr std::uint32_t kLeastCallSize = 88;
constexpr std::uint32_t kLeastReplySize = 80;

bool is_too_small(const wire::ChannelAttrs& asked) {
  return asked.maxrequestsize < kLeastCallSize || asked.maxresponsesize < kLeastReplySize;
}

/// A new session gets a sixteenth of the slots that are left, so that those who come later are not
/// starved.
std::uint32_t slots_to_spare(const Tables& tables, const Client& client) {
  const Limits& limits = tables.limits;
  const std::size_t left_in_all = limits.slots_in_all - std::min(limits.slots_in_all, tables.slots);
  const std::size_t left_for_host =
      limits.slots_per_host - std::min(limits.slots_per_host, client.host->slots);
  return static_cast<std::uint32_t>(std::clamp<std::size_t>(
      std::min(left_in_all, left_for_host) / 16, limits.least_slots, limits.slots));
}

wire::ChannelAttrs fore_channel_for(const Tables& tables, const Client& client,
                                    const wire::ChannelAttrs& asked) {
  const Limits& limits = tables.limits;
  return {
      .maxrequestsize = std::min(asked.maxrequestsize, limits.message_size),
      .maxresponsesize = std::min(asked.maxresponsesize, limits.message_size),
      .maxresponsesize_cached = std::min(asked.maxresponsesize_cached, limits.cached_reply_size),
      .maxoperations = std::min(asked.maxoperations, limits.operations),
      .maxrequests = std::min(asked.maxrequests, slots_to_spare(tables, client))};
}

Status check_creation(const Client& client, const SessionCaller& origin,
                      const wire::CreateSession::Arguments& arguments) {
  constexpr std::uint32_t kDefined =
      wire::kCreateSessionPersist | wire::kCreateSessionConnBackChan | wire::kCreateSessionConnRdma;
  if (!client.confirmed && client.principal != origin.principal) {
    return Status::clid_inuse;
  }
  if (arguments.sequenceid != client.create_session_seqid + 1) {
    return Status::seq_misordered;
  }
  if ((arguments.flags & ~kDefined) != 0) {
    return Status::inval;
  }
  const bool is_useless =
      is_too_small(arguments.fore_chan_attrs) || is_too_small(arguments.back_chan_attrs) ||
      arguments.fore_chan_attrs.maxrequests == 0 || arguments.fore_chan_attrs.maxoperations == 0;
  return is_useless ? Status::toosmall : Status::ok;
}

/// A client that has lost its connections may have been unable to destroy its session.
bool make_room_for_session(Tables& tables, const Client& client) {
  if (client.sessions.size() < tables.limits.sessions_per_client) {
    return true;
  }
  const auto deserted = std::ranges::find_if(
      client.sessions, [&](SessionId id) { return tables.sessions.at(id).connections.empty(); });
  if (deserted == client.sessions.end()) {
    return false;
  }
  drop_session(tables, *deserted);
  return true;
}

/// Returns whether the connection carries callbacks.
bool& associate(Tables& tables, SessionId id, Session& session, ConnectionId connection) {
  if (const auto known = session.connections.find(connection); known != session.connections.end()) {
    return known->second;
  }
  if (session.connections.size() >= tables.limits.connections_per_session) {
    tables.bindings->erase(session.connections.begin()->first, id);
    session.connections.erase(session.connections.begin());
  }
  tables.bindings->set(connection, id, nullptr);
  return session.connections[connection];
}

std::uint32_t status_flags(const Client& client, const Session& session) {
  const bool is_down = session.back.wanted && !callback_connection(session);
  return (is_down ? wire::kSeqCbPathDownSession : 0) |
         (client.revoked > 0 ? wire::kSeqAdminStateRevoked : 0) |
         (client.revoked_delegations > 0 ? wire::kSeqRecallableStateRevoked : 0);
}

}  // namespace

wire::CreateSession::Results create_session(Tables& tables, const SessionCaller& origin,
                                            const wire::CreateSession::Arguments& arguments,
                                            SessionId fresh) {
  Client* client = find_client(tables, arguments.clientid);
  if (client == nullptr) {
    return {.status = Status::stale_clientid};
  }
  if (arguments.sequenceid == client->create_session_seqid && client->create_session_reply) {
    return *client->create_session_reply;
  }
  if (const Status status = check_creation(*client, origin, arguments); status != Status::ok) {
    return {.status = status};
  }
  // The rightful holder of the co_ownerid may have connected since this client id was issued.
  if (!client->confirmed &&
      is_ownerid_conflict(tables, client->owner, client->co_verifier, client->peer)) {
    return {.status = Status::clid_inuse};
  }
  if (!make_room_for_session(tables, *client)) {
    return {.status = Status::nospc};
  }
  if (!client->confirmed) {
    confirm_client(tables, *client);
  }
  renew_lease(tables, *client, origin.now);
  Session& session =
      add_session(tables, fresh,
                  {.client = client->id,
                   .minor_version = origin.minor_version,
                   .back = {.wanted = (arguments.flags & wire::kCreateSessionConnBackChan) != 0}},
                  fore_channel_for(tables, *client, arguments.fore_chan_attrs));
  set_callback_target(session.back, arguments.callbacks);
  associate(tables, fresh, session, origin.connection) = session.back.wanted;

  wire::ChannelAttrs back = arguments.back_chan_attrs;
  back.headerpadsize = 0;
  back.rdma_ird.reset();
  client->create_session_seqid = arguments.sequenceid;
  client->create_session_reply = {.sessionid = fresh,
                                  .sequenceid = arguments.sequenceid,
                                  .flags = arguments.flags & wire::kCreateSessionConnBackChan,
                                  .fore_chan_attrs = session.fore->limits,
                                  .back_chan_attrs = back};
  start_callbacks(tables, *client);
  return *client->create_session_reply;
}

Session& add_session(Tables& tables, SessionId id, Session added, const wire::ChannelAttrs& fore) {
  Client& client = tables.clients.at(added.client);
  client.sessions.push_back(id);
  added.fore = std::make_shared<SlotTable>(client.id, client.shared, fore);
  client.host->slots += fore.maxrequests;
  tables.slots += fore.maxrequests;
  return tables.sessions[id] = std::move(added);
}

void drop_session(Tables& tables, SessionId id) {
  auto dropped = tables.sessions.extract(id);
  // First, so that no retransmission is parked after its slot has been passed.
  for (const auto& [connection, calls_back] : dropped.mapped().connections) {
    tables.bindings->erase(connection, id);
  }
  const std::shared_ptr<SlotTable>& table = dropped.mapped().fore;
  for (Slot& slot : table->slots) {
    if (const std::lock_guard lock(slot.mutex); slot.resume_retransmission) {
      tables.deferred.tasks.push_back(std::exchange(slot.resume_retransmission, {}));
    }
  }
  Client& client = tables.clients.at(dropped.mapped().client);
  std::erase(client.sessions, id);
  std::erase_if(client.dropped_slots, [](const auto& slots) { return slots.expired(); });
  client.dropped_slots.push_back(table);
  client.host->slots -= table->slots.size();
  tables.slots -= table->slots.size();
}

Status destroy_session(Tables& tables, SessionId id, ConnectionId connection) {
  const auto found = tables.sessions.find(id);
  if (found == tables.sessions.end()) {
    return Status::badsession;
  }
  if (!found->second.connections.contains(connection)) {
    return Status::conn_not_bound_to_session;
  }
  drop_session(tables, id);
  return Status::ok;
}

wire::BindConnToSession::Results bind_connection(Tables& tables, ConnectionId connection,
                                                 const wire::ConnBinding& binding) {
  const auto found = tables.sessions.find(binding.sessionid);
  if (found == tables.sessions.end()) {
    return {.status = Status::badsession};
  }
  Session& session = found->second;
  const bool calls_back = binding.direction != wire::ChannelDir::fore;
  associate(tables, found->first, session, connection) = calls_back;
  session.back.wanted = session.back.wanted || calls_back;
  Client& client = tables.clients.at(session.client);
  update_status_flags(tables, client);
  start_callbacks(tables, client);
  // The Linux client insists on getting its RDMA flag back.
  return {.binding = {binding.sessionid, std::min(binding.direction, wire::ChannelDir::both),
                      binding.use_conn_in_rdma_mode}};
}

void forget_connection(Tables& tables, ConnectionId connection) {
  for (const SessionId id : tables.bindings->sessions_of(connection)) {
    Session& session = tables.sessions.at(id);
    session.connections.erase(connection);
    tables.bindings->erase(connection, id);
    update_status_flags(tables, tables.clients.at(session.client));
  }
}

SequenceOutcome acquire_slot(Tables& tables, const SequenceCall& incoming) {
  const auto found = tables.sessions.find(incoming.arguments.slot.sessionid);
  if (found == tables.sessions.end()) {
    return {.results = {.status = Status::badsession}};
  }
  Session& session = found->second;
  Client& client = tables.clients.at(session.client);
  auto binding = std::make_shared<const Binding>(Binding{session.fore, client.bindings_made++});
  SequenceOutcome outcome = enter_slot(binding, incoming);
  if (outcome.kind != SequenceOutcome::Kind::refused) {
    associate(tables, found->first, session, incoming.connection);
    renew_lease(tables, client, incoming.now);
    update_status_flags(tables, client);
    outcome.results.status_flags = session.fore->status_flags;
    tables.bindings->set(incoming.connection, found->first, std::move(binding));
  }
  return outcome;
}

void update_status_flags(Tables& tables, const Client& client) {
  for (const SessionId id : client.sessions) {
    const Session& session = tables.sessions.at(id);
    session.fore->status_flags = status_flags(client, session);
  }
}

bool hold_back_calls(Tables& tables, const Client& client) {
  bool is_running = std::ranges::any_of(client.dropped_slots, [](const auto& slots) {
    const std::shared_ptr<SlotTable> table = slots.lock();
    return table && has_running_call(*table);
  });
  for (const SessionId id : client.sessions) {
    const Session& session = tables.sessions.at(id);
    for (const auto& [connection, calls_back] : session.connections) {
      tables.bindings->set(connection, id, nullptr);
    }
    is_running = is_running || has_running_call(*session.fore);
  }
  return is_running;
}

}  // namespace rpcrdma::server::v4::state
