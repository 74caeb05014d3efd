// Sessions, their connections, and the slots that make each call run once.

#include <algorithm>

#include "server/v4/state/rules.hpp"

namespace rpcrdma::server::v4::state {
namespace {

/// A call with AUTH_NONE that has only a SEQUENCE, and its reply.
constexpr std::uint32_t kLeastCallSize = 88;
constexpr std::uint32_t kLeastReplySize = 80;

bool is_too_small(const wire::ChannelAttrs& asked) {
  return asked.maxrequestsize < kLeastCallSize || asked.maxresponsesize < kLeastReplySize;
}

/// A sixteenth of what is left, so that those who come later are not starved.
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

Status check_creation(const Client& client, const Origin& origin,
                      const wire::CreateSession::Arguments& arguments) {
  constexpr std::uint32_t kDefined =
      wire::kCreateSessionPersist | wire::kCreateSessionConnBackChan | wire::kCreateSessionConnRdma;
  if (!client.confirmed && client.principal != origin.principal) {
    return Status::clid_inuse;
  }
  if (arguments.sequenceid != client.creation_sequence + 1) {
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

/// Gives whether the connection carries callbacks.
bool& associate(const Tables& tables, Session& session, ConnectionId connection) {
  if (session.connections.size() >= tables.limits.connections_per_session &&
      !session.connections.contains(connection)) {
    session.connections.erase(session.connections.begin());
  }
  return session.connections[connection];
}

Status check_arrival(const Session& session, const Arrival& arrival) {
  const wire::ChannelAttrs& limits = session.fore;
  if (arrival.arguments.slot.slotid >= session.slots.size()) {
    return Status::badslot;
  }
  if (arrival.operations > limits.maxoperations) {
    return Status::too_many_ops;
  }
  if (arrival.size > limits.maxrequestsize) {
    return Status::req_too_big;
  }
  if (arrival.least_reply_size > limits.maxresponsesize) {
    return Status::rep_too_big;
  }
  if (arrival.arguments.cachethis && arrival.least_reply_size > limits.maxresponsesize_cached) {
    return Status::rep_too_big_to_cache;
  }
  const Slot& slot = session.slots[arrival.arguments.slot.slotid];
  if (arrival.arguments.slot.sequenceid == slot.sequence && slot.phase != Slot::Phase::unused) {
    return arrival.fingerprint == slot.fingerprint ? Status::ok : Status::seq_false_retry;
  }
  if (arrival.arguments.slot.sequenceid != slot.sequence + 1) {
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

void resume_copy_of(Tables& tables, Slot& slot) {
  if (slot.resume_copy) {
    tables.duties.tasks.push_back(std::exchange(slot.resume_copy, {}));
  }
}

}  // namespace

wire::CreateSession::Results create_session(Tables& tables, const Origin& origin,
                                            const wire::CreateSession::Arguments& arguments,
                                            SessionId fresh) {
  Client* client = find_client(tables, arguments.clientid);
  if (client == nullptr) {
    return {.status = Status::stale_clientid};
  }
  if (arguments.sequenceid == client->creation_sequence && client->last_creation) {
    return *client->last_creation;
  }
  if (const Status status = check_creation(*client, origin, arguments); status != Status::ok) {
    return {.status = status};
  }
  // The name's owner may have come by since this id was given out.
  if (!client->confirmed && is_impostor(tables, client->owner, client->incarnation, client->peer)) {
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
  aim_backchannel(session.back, arguments.callbacks);
  associate(tables, session, origin.connection) = session.back.wanted;

  wire::ChannelAttrs back = arguments.back_chan_attrs;
  back.headerpadsize = 0;
  back.rdma_ird.reset();
  client->creation_sequence = arguments.sequenceid;
  client->last_creation = {.sessionid = fresh,
                           .sequenceid = arguments.sequenceid,
                           .flags = arguments.flags & wire::kCreateSessionConnBackChan,
                           .fore_chan_attrs = session.fore,
                           .back_chan_attrs = back};
  start_callbacks(tables, *client);
  return *client->last_creation;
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
  for (Slot& slot : dropped.mapped().slots) {
    resume_copy_of(tables, slot);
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
  associate(tables, session, connection) = calls_back;
  session.back.wanted = session.back.wanted || calls_back;
  start_callbacks(tables, tables.clients.at(session.client));
  // The Linux client insists on getting its RDMA flag back.
  return {.binding = {binding.sessionid, std::min(binding.direction, wire::ChannelDir::both),
                      binding.use_conn_in_rdma_mode}};
}

void forget_connection(Tables& tables, ConnectionId connection) {
  for (auto& [id, session] : tables.sessions) {
    session.connections.erase(connection);
  }
}

SlotGrant take_slot(Tables& tables, const Arrival& arrival) {
  const wire::SequenceSlot& use = arrival.arguments.slot;
  const auto found = tables.sessions.find(use.sessionid);
  const Status status =
      found == tables.sessions.end() ? Status::badsession : check_arrival(found->second, arrival);
  if (status != Status::ok) {
    return {.results = {.status = status}};
  }
  Session& session = found->second;
  Client& client = tables.clients.at(session.client);
  associate(tables, session, arrival.connection);
  renew_lease(tables, client, arrival.now);

  const std::uint32_t highest = session.fore.maxrequests - 1;
  SlotGrant grant{.results = {.slot = {use.sessionid, use.sequenceid, use.slotid, highest},
                              .target_highest_slotid = highest,
                              .status_flags = status_flags(client, session)},
                  .client = client.id,
                  .limits = session.fore};
  Slot& slot = session.slots[use.slotid];
  if (use.sequenceid != slot.sequence) {
    slot = {Slot::Phase::running, use.sequenceid, arrival.fingerprint};
    ++client.running;
    grant.kind = SlotGrant::Kind::fresh;
  } else if (slot.phase == Slot::Phase::running) {
    grant.kind = SlotGrant::Kind::running;
    grant.resume_copy = &slot.resume_copy;
  } else {
    grant.kind = SlotGrant::Kind::answered;
    grant.reply = slot.reply ? std::optional(slot.reply->share()) : std::nullopt;
  }
  return grant;
}

void leave_slot(Tables& tables, const Seat& seat, std::optional<Message> reply, TimePoint now) {
  if (Client* client = find_client(tables, seat.client)) {
    --client->running;
    renew_lease(tables, *client, now);
  }
  if (const auto found = tables.sessions.find(seat.session); found != tables.sessions.end()) {
    Slot& slot = found->second.slots[seat.slot];
    slot.phase = Slot::Phase::answered;
    slot.reply = std::move(reply);
    resume_copy_of(tables, slot);
  }
}

}  // namespace rpcrdma::server::v4::state
