// Sessions, their connections, and the slots whose reply cache gives exactly-once semantics.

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
    tables.bindings.erase({session.connections.begin()->first, id});
    session.connections.erase(session.connections.begin());
  }
  tables.bindings.emplace(connection, id);
  return session.connections[connection];
}

Status check_sequence_call(const Session& session, const SequenceCall& incoming) {
  const wire::ChannelAttrs& limits = session.fore;
  if (incoming.arguments.slot.slotid >= session.slots.size()) {
    return Status::badslot;
  }
  if (incoming.operations > limits.maxoperations) {
    return Status::too_many_ops;
  }
  if (incoming.size > limits.maxrequestsize) {
    return Status::req_too_big;
  }
  if (incoming.least_reply_size > limits.maxresponsesize) {
    return Status::rep_too_big;
  }
  if (incoming.arguments.cachethis && incoming.least_reply_size > limits.maxresponsesize_cached) {
    return Status::rep_too_big_to_cache;
  }
  const Slot& slot = session.slots[incoming.arguments.slot.slotid];
  if (incoming.arguments.slot.sequenceid == slot.seqid && slot.phase != Slot::Phase::unused) {
    return incoming.fingerprint == slot.fingerprint ? Status::ok : Status::seq_false_retry;
  }
  if (incoming.arguments.slot.sequenceid != slot.seqid + 1) {
    return Status::seq_misordered;
  }
  // Its client has given up on the call that holds the slot.
  return slot.phase == Slot::Phase::running ? Status::delay : Status::ok;
}

std::uint32_t status_flags(const Client& client, const Session& session) {
  const bool is_down = session.back.wanted && !callback_connection(session);
  return (is_down ? wire::kSeqCbPathDownSession : 0) |
         (client.revoked > 0 ? wire::kSeqAdminStateRevoked : 0);
}

void resume_retransmission_of(Tables& tables, Slot& slot) {
  if (slot.resume_retransmission) {
    tables.deferred.tasks.push_back(std::exchange(slot.resume_retransmission, {}));
  }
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
                   .fore = fore_channel_for(tables, *client, arguments.fore_chan_attrs),
                   .back = {.wanted = (arguments.flags & wire::kCreateSessionConnBackChan) != 0}});
  set_callback_target(session.back, arguments.callbacks);
  associate(tables, fresh, session, origin.connection) = session.back.wanted;

  wire::ChannelAttrs back = arguments.back_chan_attrs;
  back.headerpadsize = 0;
  back.rdma_ird.reset();
  client->create_session_seqid = arguments.sequenceid;
  client->create_session_reply = {.sessionid = fresh,
                                  .sequenceid = arguments.sequenceid,
                                  .flags = arguments.flags & wire::kCreateSessionConnBackChan,
                                  .fore_chan_attrs = session.fore,
                                  .back_chan_attrs = back};
  start_callbacks(tables, *client);
  return *client->create_session_reply;
}

Session& add_session(Tables& tables, SessionId id, Session added) {
  Client& client = tables.clients.at(added.client);
  client.sessions.push_back(id);
  added.slots.resize(added.fore.maxrequests);
  client.host->slots += added.slots.size();
  tables.slots += added.slots.size();
  return tables.sessions[id] = std::move(added);
}

void drop_session(Tables& tables, SessionId id) {
  auto dropped = tables.sessions.extract(id);
  for (const auto& [connection, calls_back] : dropped.mapped().connections) {
    tables.bindings.erase({connection, id});
  }
  for (Slot& slot : dropped.mapped().slots) {
    resume_retransmission_of(tables, slot);
  }
  Client& client = tables.clients.at(dropped.mapped().client);
  std::erase(client.sessions, id);
  client.host->slots -= dropped.mapped().slots.size();
  tables.slots -= dropped.mapped().slots.size();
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
  start_callbacks(tables, tables.clients.at(session.client));
  // The Linux client insists on getting its RDMA flag back.
  return {.binding = {binding.sessionid, std::min(binding.direction, wire::ChannelDir::both),
                      binding.use_conn_in_rdma_mode}};
}

void forget_connection(Tables& tables, ConnectionId connection) {
  auto bound = tables.bindings.lower_bound({connection, {}});
  for (; bound != tables.bindings.end() && bound->first == connection;
       bound = tables.bindings.erase(bound)) {
    tables.sessions.at(bound->second).connections.erase(connection);
  }
}

SequenceOutcome acquire_slot(Tables& tables, const SequenceCall& incoming) {
  const wire::SequenceSlot& use = incoming.arguments.slot;
  const auto found = tables.sessions.find(use.sessionid);
  const Status status = found == tables.sessions.end()
                            ? Status::badsession
                            : check_sequence_call(found->second, incoming);
  if (status != Status::ok) {
    return {.results = {.status = status}};
  }
  Session& session = found->second;
  Client& client = tables.clients.at(session.client);
  associate(tables, found->first, session, incoming.connection);
  renew_lease(tables, client, incoming.now);

  const std::uint32_t highest = session.fore.maxrequests - 1;
  SequenceOutcome outcome{.results = {.slot = {use.sessionid, use.sequenceid, use.slotid, highest},
                                      .target_highest_slotid = highest,
                                      .status_flags = status_flags(client, session)},
                          .client = client.id,
                          .limits = session.fore};
  Slot& slot = session.slots[use.slotid];
  if (use.sequenceid != slot.seqid) {
    slot = {Slot::Phase::running, use.sequenceid, incoming.fingerprint};
    ++client.running;
    outcome.kind = SequenceOutcome::Kind::fresh;
  } else if (slot.phase == Slot::Phase::running) {
    outcome.kind = SequenceOutcome::Kind::running;
    outcome.resume_retransmission = &slot.resume_retransmission;
  } else {
    outcome.kind = SequenceOutcome::Kind::answered;
    outcome.reply = slot.reply ? std::optional(slot.reply->share()) : std::nullopt;
  }
  return outcome;
}

void release_slot(Tables& tables, const SlotRef& slot_ref, std::optional<Message> reply,
                  TimePoint now) {
  if (Client* client = find_client(tables, slot_ref.client)) {
    --client->running;
    renew_lease(tables, *client, now);
  }
  if (const auto found = tables.sessions.find(slot_ref.session); found != tables.sessions.end()) {
    Slot& slot = found->second.slots[slot_ref.slot];
    slot.phase = Slot::Phase::answered;
    slot.reply = std::move(reply);
    resume_retransmission_of(tables, slot);
  }
}

}  // namespace rpcrdma::server::v4::state
