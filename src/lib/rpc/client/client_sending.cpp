// The half of ClientCore that queues calls, sends them, and takes them back from a lost connection.

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "lib/rpc/client/client_core.hpp"
#include "support/wording.hpp"

/// The strike counts that each path's PoisonDetector had for a call when it was answered.
struct rpcrdma::detail::StrikeCounts : std::map<const rpc::Path*, rpc::PoisonDetector::Record> {};

namespace rpcrdma::rpc {
namespace {

/// How long the network may still deliver what was sent on a connection that has since been
/// aborted.
constexpr Duration kDelayedCopyLifetime = std::chrono::seconds(5);

/// Whether a call in flight can have caused a close for this reason.
bool may_be_caused_by_call(Reason reason) {
  return reason != Reason::idle && reason != Reason::shutdown && reason != Reason::requested &&
         reason != Reason::reply_timeout && reason != Reason::device_removed &&
         reason != Reason::address_changed;
}

void leave_queue(CallId id, PendingCall& pending) {
  if (CallQueue* queue = std::exchange(pending.queue, nullptr)) {
    queue->erase(id);
  }
}

}  // namespace

CallQueue& ClientCore::queue_for(const PendingCall& pending) {
  const Call& call = pending.call;
  if (call.connection) {
    return paths_.find(*call.connection)->pinned;
  }
  if (paths_.is_single()) {
    return call.ahead_of_replay ? queue_ahead_ : queue_;
  }
  if (pending.needs_drc()) {
    Path& home = *pending.last_loss->path;
    return call.ahead_of_replay ? home.retransmits_ahead : home.retransmits;
  }
  if (call.ahead_of_replay) {
    return queue_ahead_;
  }
  return is_bulk(weight_of(call)) ? queue_of_bulk_ : queue_;
}

void ClientCore::enqueue(CallId id, PendingCall& pending) {
  pending.queue = &queue_for(pending);
  pending.queue->insert(id);
}

void ClientCore::withdraw(CallId id, PendingCall& pending) {
  leave_queue(id, pending);
  if (pending.last_loss) {
    for (Path& path : paths_) {
      path.poison_detector().forget(id);
    }
  }
}

std::size_t ClientCore::calls_to_replay(const Path& path) const {
  return static_cast<std::size_t>(std::ranges::count_if(calls_, [&path](const auto& entry) {
    const PendingCall& pending = entry.second;
    return pending.was_lost_on(path) && pending.sent_on == nullptr && !pending.is_internal;
  }));
}

/// Puts a NULL call ahead of the retransmissions. A new RDMA connection has one credit until its
/// first reply, which a slow call would hold up; and a reply shows the PoisonDetector that the
/// connection works. With several paths, the introduction call serves both purposes.
void ClientCore::on_connected(Path& path) {
  if (!paths_.is_single()) {
    return;
  }
  credit_waits_ = 0;
  if (calls_to_replay(path) > 0) {
    const Call& oldest = calls_.begin()->second.call;
    make_internal_call(path, {.program = oldest.program, .version = oldest.version}, {});
  }
}

void ClientCore::send_waiting() {
  while (!teardown_wait_.armed() && !disposed_ && send_next()) {
  }
}

/// False if nothing may be sent now. No callback of a caller runs inside it.
bool ClientCore::send_next() {
  for (Path& path : paths_) {
    if (!path.pinned.empty() && path.connection().can_call()) {
      transmit(path, *path.pinned.begin(), calls_.at(*path.pinned.begin()), false);
      return true;
    }
    if (send_first(path.retransmits_ahead)) {
      return true;
    }
  }
  if (send_first(queue_ahead_)) {
    return true;
  }
  for (Path& path : paths_) {
    if (path.stage() == Path::Stage::open && path.connection().can_call() &&
        consult_poison_detector(path)) {
      return true;
    }
  }
  for (const Path& path : paths_) {
    if (send_first(path.retransmits)) {
      return true;
    }
  }
  // The oldest call goes first if it can, so that neither kind starves the other.
  if (!queue_of_bulk_.empty() && (queue_.empty() || *queue_of_bulk_.begin() < *queue_.begin())) {
    return send_first(queue_of_bulk_) || send_first(queue_);
  }
  return send_first(queue_) || send_first(queue_of_bulk_);
}

bool ClientCore::send_first(const CallQueue& queue) {
  if (queue.empty()) {
    return false;
  }
  const CallId id = *queue.begin();
  PendingCall& pending = calls_.at(id);
  Path* path = paths_.choose(pending);
  if (path != nullptr) {
    transmit(*path, id, pending, false);
  }
  return path != nullptr;
}

std::shared_ptr<const detail::StrikeCounts> ClientCore::strikes_of(CallId id,
                                                                   const PendingCall& pending) {
  if (!pending.last_loss) {
    return nullptr;
  }
  auto suspicion = std::make_shared<detail::StrikeCounts>();
  for (Path& path : paths_) {
    if (const auto record = path.poison_detector().record_of(id)) {
      suspicion->emplace(&path, *record);
    }
  }
  return suspicion->empty() ? nullptr : suspicion;
}

/// Carries Call::suspicion over to a repeated call, and returns whether a PoisonDetector now holds
/// the call. With several paths, a call without `may_move` inherits nothing, since that would tie
/// it to one path.
bool ClientCore::inherit_strikes(CallId id, PendingCall& pending) {
  const auto suspicion = std::move(pending.call.suspicion);
  if (!suspicion || pending.call.connection || !(pending.call.may_move || paths_.is_single())) {
    return false;
  }
  bool is_held = false;
  for (Path& path : paths_) {
    if (const auto found = suspicion->find(&path); found != suspicion->end()) {
      pending.last_loss = std::make_unique<LastLoss>(LastLoss{&path, path.identity()});
      const bool may_hold = !is_held && path.stage() == Path::Stage::open;
      is_held = path.poison_detector().adopt(id, found->second, may_hold) || is_held;
    }
  }
  return is_held;
}

/// Does what the path's PoisonDetector decides. Returns true if a held call was sent or failed.
bool ClientCore::consult_poison_detector(Path& path) {
  using enum PoisonDetector::Decision::Action;
  // Test one call at a time across all paths. A poison call may break every path, which would give
  // a strike to an innocent call that is being tested on another.
  if (path.poison_detector().held_count() > 0 && !path.poison_detector().is_testing() &&
      std::ranges::any_of(paths_,
                          [](Path& other) { return other.poison_detector().is_testing(); })) {
    path.is_held = false;
    return false;
  }
  const PoisonDetector::Decision decision = path.poison_detector().next(path.in_flight());
  path.is_held = decision.action == hold;
  if (decision.action == hold || decision.action == carry_on) {
    return false;
  }
  if (decision.action == fail) {
    const Error error{
        ErrorCode::undeliverable, EIO,
        fmt::format("it broke {} connections in a row that worked without it; check the "
                    "path's MTU, and the server's log",
                    PoisonDetector::kStrikesToFail)};
    log_failure(path, decision.call, error);
    fail_soon(decision.call, error);
  } else {
    transmit(path, decision.call, calls_.at(decision.call),
             decision.action == send_without_data_chunks);
  }
  return true;
}

void ClientCore::transmit(Path& path, CallId id, PendingCall& pending, bool no_data_chunks) {
  Result<transport::OutgoingCall> outgoing =
      encode_call(pending.xid, pending.call, environment_.host_name);
  if (!outgoing) {
    fail_soon(id, outgoing.error());
    return;
  }
  leave_queue(id, pending);
  replayed_ += pending.transmissions++ > 0 ? 1U : 0U;

  // A timeout replaces the connection. A retransmission on the same connection would need a second
  // credit, and tell us nothing new.
  const Duration wait = reply_timeout_after(options_, pending.timeouts);
  pending.reply_timer.start(wait, [&pending, wait] {
    ++pending.timeouts;
    pending.sent_on->connection().replace(
        {Reason::reply_timeout, ETIMEDOUT, "the server gave no reply in " + format_duration(wait)});
  });
  outgoing->no_data_chunks = no_data_chunks;
  path.send(pending, std::move(*outgoing));
}

void ClientCore::on_reply(Path& path, Xid xid, Result<Message> reply) {
  const CallId id = by_xid_.at(xid);
  PendingCall& pending = calls_.at(id);
  path.end_flight(pending);
  if (!pending.is_internal) {
    path.note_progress();
  }
  if (!reply) {
    log_failure(path, id, reply.error());
    fail(id, reply.error());
  } else if (Result<Message> results = decode_reply(std::move(*reply))) {
    finish(id, Reply{std::move(*results), pending.transmissions > 1, strikes_of(id, pending)});
  } else {
    finish(id, results.error());
  }
  send_waiting();
}

void ClientCore::on_lost(Path& path, const Fault& fault) {
  teardown_wait_.start({}, [this] { send_waiting(); });
  std::vector<CallId> to_replay;
  std::vector<CallId> to_drop;
  bool any_needs_drc = false;
  for (auto& [id, pending] : calls_) {
    const bool was_in_flight = pending.sent_on == &path;
    if (was_in_flight) {
      path.end_flight(pending);
      pending.reply_timer.cancel();
      pending.delayed_copies_gone_at = environment_.scheduler.now() + kDelayedCopyLifetime;
      pending.last_loss = std::make_unique<LastLoss>(LastLoss{&path, path.identity()});
      any_needs_drc = any_needs_drc || (!pending.is_internal && pending.needs_drc());
    } else if (pending.queue != &path.pinned) {
      continue;
    }
    if (pending.is_internal || (pending.is_abandoned && !pending.must_retransmit())) {
      withdraw(id, pending);
      to_drop.push_back(id);
    } else if (pending.call.connection) {
      fail_soon(id, {ErrorCode::unreachable, ECONNRESET,
                     "the connection that the call names has closed: " + fault.detail});
    } else if (pending.call.ahead_of_replay) {
      enqueue(id, pending);
    } else {
      to_replay.push_back(id);
    }
  }
  PoisonDetector& poison_detector = path.poison_detector();
  poison_detector.on_lost(to_replay, may_be_caused_by_call(fault.reason));
  if (poison_detector.has_strikes()) {
    // Reconnect at once. After a backoff, a server that was briefly down would look as if the call
    // had broken the connection.
    path.connection().skip_backoff();
  }
  for (const CallId id : to_replay) {
    if (!poison_detector.holds(id)) {
      enqueue(id, calls_.at(id));
    }
  }
  if (!paths_.is_single() && any_needs_drc) {
    for (Path& other : paths_) {
      other.report_losses();
    }
  }
  for (const CallId id : to_drop) {
    // A call whose caller has yet to be told is finished by its own timer. The lookup can fail,
    // because an earlier call's `on_settled` may have closed the client.
    if (const auto found = calls_.find(id);
        found != calls_.end() && !found->second.expiry.armed()) {
      finish(id, Error{ErrorCode::cancelled, ECANCELED, "the call was abandoned"});
    }
  }
}

void ClientCore::release_held_calls(Path& path) {
  for (auto& [id, pending] : calls_) {
    if (path.poison_detector().holds(id)) {
      path.poison_detector().forget(id);
      enqueue(id, pending);
    }
  }
  send_waiting();
}

}  // namespace rpcrdma::rpc
