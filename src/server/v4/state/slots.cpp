#include "server/v4/state/slots.hpp"

#include <algorithm>

namespace rpcrdma::server::v4::state {
namespace {

/// A call renews the lease for this much longer than it must, so that the next calls only read it.
constexpr Duration kRenewalGrain = std::chrono::milliseconds(100);

/// Needs the slot's lock, so that whoever finds the slot idle also sees the renewal.
void renew_by_call(SharedClient& client, TimePoint now) {
  if (client.renewed() < now) {
    client.renew(now + kRenewalGrain);
  }
}

Status check_limits(const wire::ChannelAttrs& limits, const SequenceCall& incoming) {
  if (incoming.arguments.slot.slotid >= limits.maxrequests) {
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
  return Status::ok;
}

Status check_order(const Slot& slot, const SequenceCall& incoming) {
  if (incoming.arguments.slot.sequenceid == slot.seqid && slot.phase != Slot::Phase::unused) {
    return incoming.fingerprint == slot.fingerprint ? Status::ok : Status::seq_false_retry;
  }
  if (incoming.arguments.slot.sequenceid != slot.seqid + 1) {
    return Status::seq_misordered;
  }
  // Its client has given up on the call that holds the slot.
  return slot.phase == Slot::Phase::running ? Status::delay : Status::ok;
}

}  // namespace

SequenceOutcome enter_slot(const std::shared_ptr<const Binding>& binding,
                           const SequenceCall& incoming) {
  using Kind = SequenceOutcome::Kind;
  SlotTable& table = *binding->table;
  const wire::SequenceSlot& use = incoming.arguments.slot;
  const std::uint32_t highest = table.limits.maxrequests - 1;
  SequenceOutcome outcome{.results = {.status = check_limits(table.limits, incoming),
                                      .slot = {use.sessionid, use.sequenceid, use.slotid, highest},
                                      .target_highest_slotid = highest,
                                      .status_flags = table.status_flags}};
  if (outcome.results.status != Status::ok) {
    return outcome;
  }
  Slot& slot = table.slots[use.slotid];
  const std::lock_guard lock(slot.mutex);
  outcome.results.status = check_order(slot, incoming);
  if (outcome.results.status != Status::ok) {
    return outcome;
  }
  renew_by_call(*table.client, incoming.now);
  if (use.sequenceid != slot.seqid) {
    slot.phase = Slot::Phase::running;
    slot.seqid = use.sequenceid;
    slot.fingerprint = incoming.fingerprint;
    slot.reply.reset();
    outcome.kind = Kind::fresh;
    outcome.slot_ref = {table.client_id, use.sessionid, use.slotid, binding, use.sequenceid};
  } else if (slot.phase == Slot::Phase::answered) {
    outcome.kind = Kind::answered;
    outcome.reply = slot.reply ? std::optional(slot.reply->share()) : std::nullopt;
  } else if (slot.resume_retransmission || !incoming.park) {
    outcome.kind = Kind::running;
  } else {
    outcome.kind = Kind::parked;
    slot.resume_retransmission = incoming.park();
  }
  return outcome;
}

Task release_slot(const SlotRef& slot_ref, std::optional<Message> reply, TimePoint now) {
  SlotTable& table = *slot_ref.binding->table;
  Slot& slot = table.slots[slot_ref.slot];
  const std::lock_guard lock(slot.mutex);
  renew_by_call(*table.client, now);
  slot.phase = Slot::Phase::answered;
  slot.reply = std::move(reply);
  return slot.resume_retransmission ? std::exchange(slot.resume_retransmission, {}) : Task();
}

bool has_running_call(SlotTable& table) {
  return std::ranges::any_of(table.slots, [](Slot& slot) {
    const std::lock_guard lock(slot.mutex);
    return slot.phase == Slot::Phase::running;
  });
}

std::optional<SequenceOutcome> Bindings::acquire_slot(const SequenceCall& incoming) {
  Stripe& stripe = stripe_of(incoming.connection);
  const std::lock_guard lock(stripe.mutex);
  const auto found = stripe.bindings.find({incoming.connection, incoming.arguments.slot.sessionid});
  if (found == stripe.bindings.end() || !found->second) {
    return std::nullopt;
  }
  return enter_slot(found->second, incoming);
}

void Bindings::set(ConnectionId connection, wire::SessionId session,
                   std::shared_ptr<const Binding> binding) {
  Stripe& stripe = stripe_of(connection);
  const std::lock_guard lock(stripe.mutex);
  stripe.bindings[{connection, session}] = std::move(binding);
}

void Bindings::erase(ConnectionId connection, wire::SessionId session) {
  Stripe& stripe = stripe_of(connection);
  const std::lock_guard lock(stripe.mutex);
  stripe.bindings.erase({connection, session});
}

std::vector<wire::SessionId> Bindings::sessions_of(ConnectionId connection) {
  Stripe& stripe = stripe_of(connection);
  const std::lock_guard lock(stripe.mutex);
  std::vector<wire::SessionId> sessions;
  for (auto next = stripe.bindings.lower_bound({connection, {}});
       next != stripe.bindings.end() && next->first.first == connection; ++next) {
    sessions.push_back(next->first.second);
  }
  return sessions;
}

}  // namespace rpcrdma::server::v4::state
