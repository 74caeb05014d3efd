// Sessions, their connections, and the slots that make each call run once.

#include <algorithm>

#include "server/v4/state/rules.hpp"

namespace rpcrdma::server::v4::state {
namespace {

/// A call with AUTH_NONE that has only a SEQUENCE, and its reply.
constexpr std::uint32_t kLeastCallSize = 88;
constexpr std::uint32_t kLeastReplySize = 80;

bool is_too_small(const wire::ChannelLimits& asked) {
  return asked.max_request_size < kLeastCallSize || asked.max_reply_size < kLeastReplySize;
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

wire::ChannelLimits fore_channel_for(const Tables& tables, const Client& client,
                                     const wire::ChannelLimits& asked) {
  const Limits& limits = tables.limits;
  return {.max_request_size = std::min(asked.max_request_size, limits.message_size),
          .max_reply_size = std::min(asked.max_reply_size, limits.message_size),
          .max_cached_reply_size = std::min(asked.max_cached_reply_size, limits.cached_reply_size),
          .max_operations = std::min(asked.max_operations, limits.operations),
          .slots = std::min(asked.slots, slots_to_spare(tables, client))};
}

Status check_creation(const Client& client, const Origin& origin,
                      const wire::CreateSession::Arguments& arguments) {
  constexpr std::uint32_t kDefined =
      wire::kSessionPersistent | wire::kSessionBackchannel | wire::kSessionRdma;
  if (!client.confirmed && client.principal != origin.principal) {
    return Status::clid_inuse;
  }
  if (arguments.sequence != client.creation_sequence + 1) {
    return Status::seq_misordered;
  }
  if ((arguments.flags & ~kDefined) != 0) {
    return Status::inval;
  }
  const bool is_useless = is_too_small(arguments.fore) || is_too_small(arguments.back) ||
                          arguments.fore.slots == 0 || arguments.fore.max_operations == 0;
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
  const wire::ChannelLimits& limits = session.fore;
  if (arrival.arguments.use.slot >= session.slots.size()) {
    return Status::badslot;
  }
  if (arrival.operations > limits.max_operations) {
    return Status::too_many_ops;
  }
  if (arrival.size > limits.max_request_size) {
    return Status::req_too_big;
  }
  if (arrival.least_reply_size > limits.max_reply_size) {
    return Status::rep_too_big;
  }
  if (arrival.arguments.cache_reply && arrival.least_reply_size > limits.max_cached_reply_size) {
    return Status::rep_too_big_to_cache;
  }
  const Slot& slot = session.slots[arrival.arguments.use.slot];
  if (arrival.arguments.use.sequence == slot.sequence && slot.phase != Slot::Phase::unused) {
    return arrival.fingerprint == slot.fingerprint ? Status::ok : Status::seq_false_retry;
  }
  if (arrival.arguments.use.sequence != slot.sequence + 1) {
    return Status::seq_misordered;
  }
  // Its client has given up on the call that holds the slot.
  return slot.phase == Slot::Phase::running ? Status::delay : Status::ok;
}

std::uint32_t status_flags(const Client& client, const Session& session) {
  const bool is_down = session.back.wanted && !callback_connection(session);
  return (is_down ? wire::kSessionCallbackPathDown : 0) |
         (client.revoked > 0 ? wire::kStateRevokedByAdmin : 0);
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
  Client* client = find_client(tables, arguments.client);
  if (client == nullptr) {
    return {.status = Status::stale_clientid};
  }
  if (arguments.sequence == client->creation_sequence && client->last_creation) {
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
                   .fore = fore_channel_for(tables, *client, arguments.fore),
                   .back = {.wanted = (arguments.flags & wire::kSessionBackchannel) != 0}});
  aim_backchannel(session.back, arguments.callbacks);
  associate(tables, session, origin.connection) = session.back.wanted;

  wire::ChannelLimits back = arguments.back;
  back.header_padding = 0;
  back.read_depth.reset();
  client->creation_sequence = arguments.sequence;
  client->last_creation = {.session = fresh,
                           .sequence = arguments.sequence,
                           .flags = arguments.flags & wire::kSessionBackchannel,
                           .fore = session.fore,
                           .back = back};
  start_callbacks(tables, *client);
  return *client->last_creation;
}

Session& add_session(Tables& tables, SessionId id, Session added) {
  Client& client = tables.clients.at(added.client);
  client.sessions.push_back(id);
  added.slots.resize(added.fore.slots);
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
                                                 const wire::Binding& binding) {
  const auto found = tables.sessions.find(binding.session);
  if (found == tables.sessions.end()) {
    return {.status = Status::badsession};
  }
  Session& session = found->second;
  const bool calls_back = binding.direction != wire::Direction::fore;
  associate(tables, session, connection) = calls_back;
  session.back.wanted = session.back.wanted || calls_back;
  start_callbacks(tables, tables.clients.at(session.client));
  // The Linux client insists on getting its RDMA flag back.
  return {.binding = {binding.session, std::min(binding.direction, wire::Direction::both),
                      binding.rdma_mode}};
}

void forget_connection(Tables& tables, ConnectionId connection) {
  for (auto& [id, session] : tables.sessions) {
    session.connections.erase(connection);
  }
}

SlotGrant take_slot(Tables& tables, const Arrival& arrival) {
  const wire::SlotUse& use = arrival.arguments.use;
  const auto found = tables.sessions.find(use.session);
  const Status status =
      found == tables.sessions.end() ? Status::badsession : check_arrival(found->second, arrival);
  if (status != Status::ok) {
    return {.results = {.status = status}};
  }
  Session& session = found->second;
  Client& client = tables.clients.at(session.client);
  associate(tables, session, arrival.connection);
  renew_lease(tables, client, arrival.now);

  const std::uint32_t highest = session.fore.slots - 1;
  SlotGrant grant{.results = {.use = {use.session, use.sequence, use.slot, highest},
                              .target_highest_slot = highest,
                              .flags = status_flags(client, session)},
                  .client = client.id,
                  .limits = session.fore};
  Slot& slot = session.slots[use.slot];
  if (use.sequence != slot.sequence) {
    slot = {Slot::Phase::running, use.sequence, arrival.fingerprint};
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
