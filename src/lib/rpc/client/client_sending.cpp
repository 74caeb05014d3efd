// The half of ClientCore that queues calls, sends them, and takes them back from a lost connection.

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <vector>

#include "lib/rpc/client/client_core.hpp"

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

/// A queue is in the order of calling, and retransmissions keep that order. They are older than
/// nearly all else in it, so their place is sought from the front.
void ClientCore::enqueue(PendingCall& pending) {
  CallQueue& queue = queue_for(pending);
  const auto is_newer = [&](const PendingCall& other) { return other.id > pending.id; };
  queue.insert(queue.empty() || !is_newer(queue.back())
                   ? queue.end()
                   : std::find_if(queue.begin(), queue.end(), is_newer),
               pending);
  pending.queue = &queue;
  ++queued_;
}

void ClientCore::leave_queue(PendingCall& pending) {
  if (CallQueue* queue = std::exchange(pending.queue, nullptr)) {
    queue->erase(queue->iterator_to(pending));
    --queued_;
  }
}

void ClientCore::withdraw(PendingCall& pending) {
  leave_queue(pending);
  if (pending.last_loss) {
    for (Path& path : paths_) {
      path.poison_detector().forget(pending.id);
    }
  }
}

std::size_t ClientCore::calls_to_replay(const Path& path) const {
  return static_cast<std::size_t>(
      std::count_if(calls_.begin(), calls_.end(), [&path](const PendingCall& pending) {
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
    const Call& oldest = calls_.begin()->call;
    make_internal_call(path, {.program = oldest.program, .version = oldest.version}, {});
  }
}

void ClientCore::send_new(PendingCall& pending, TimePoint at) {
  const bool is_held = pending.call.suspicion && inherit_strikes(pending);
  paths_.need(pending.call, at);
  if (is_clear() && !pending.call.connection) {
    if (Path* path = paths_.choose(pending, at)) {
      transmit(*path, pending, at);
      return;
    }
  }
  if (!is_held) {
    enqueue(pending);
  }
  send_waiting();
  credit_waits_ += pending.queue == &queue_ || pending.queue == &queue_of_bulk_ ? 1U : 0U;
}

void ClientCore::send_waiting() {
  while (!is_clear() && !teardown_wait_.armed() && !disposed_ && send_next()) {
  }
}

/// False if nothing may be sent now. No callback of a caller runs inside it.
bool ClientCore::send_next() {
  for (Path& path : paths_) {
    if (!path.pinned.empty() && path.connection().can_call()) {
      transmit(path, path.pinned.front(), now());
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
    if (path.holds_calls() && path.stage() == Path::Stage::open && path.connection().can_call() &&
        consult_poison_detector(path)) {
      return true;
    }
  }
  for (Path& path : paths_) {
    if (send_first(path.retransmits)) {
      return true;
    }
  }
  // The oldest call goes first if it can, so that neither kind starves the other.
  if (!queue_of_bulk_.empty() &&
      (queue_.empty() || queue_of_bulk_.front().id < queue_.front().id)) {
    return send_first(queue_of_bulk_) || send_first(queue_);
  }
  return send_first(queue_) || send_first(queue_of_bulk_);
}

bool ClientCore::send_first(CallQueue& queue) {
  if (queue.empty()) {
    return false;
  }
  const TimePoint at = now();
  Path* path = paths_.choose(queue.front(), at);
  if (path != nullptr) {
    transmit(*path, queue.front(), at);
  }
  return path != nullptr;
}

std::shared_ptr<const detail::StrikeCounts> ClientCore::strikes_of(const PendingCall& pending) {
  auto suspicion = std::make_shared<detail::StrikeCounts>();
  for (Path& path : paths_) {
    if (const auto record = path.poison_detector().record_of(pending.id)) {
      suspicion->emplace(&path, *record);
    }
  }
  return suspicion->empty() ? nullptr : suspicion;
}

/// Carries Call::suspicion over to a repeated call, and returns whether a PoisonDetector now holds
/// the call. With several paths, a call without `may_move` inherits nothing, since that would tie
/// it to one path.
bool ClientCore::inherit_strikes(PendingCall& pending) {
  const auto suspicion = std::move(pending.call.suspicion);
  if (pending.call.connection || !(pending.call.may_move || paths_.is_single())) {
    return false;
  }
  bool is_held = false;
  for (Path& path : paths_) {
    if (const auto found = suspicion->find(&path); found != suspicion->end()) {
      pending.last_loss = std::make_unique<LastLoss>(LastLoss{&path, path.identity()});
      const bool may_hold = !is_held && path.stage() == Path::Stage::open;
      is_held = path.poison_detector().adopt(pending.id, found->second, may_hold) || is_held;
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
  PendingCall& pending = *calls_.find(decision.call);
  if (decision.action == fail) {
    const Error error{
        ErrorCode::undeliverable, EIO,
        fmt::format("it broke {} connections in a row that worked without it; check the "
                    "path's MTU, and the server's log",
                    PoisonDetector::kStrikesToFail)};
    log_failure(path, pending, error);
    fail_soon(pending, error);
  } else {
    transmit(path, pending, now(), decision.action == send_without_data_chunks);
  }
  return true;
}

void ClientCore::transmit(Path& path, PendingCall& pending, TimePoint at, bool no_data_chunks) {
  if (const Result<void> encoded = pending.encode(pending.call, environment_.host_name); !encoded) {
    fail_soon(pending, encoded.error());
    return;
  }
  leave_queue(pending);
  replayed_ += pending.transmissions++ > 0 ? 1U : 0U;
  pending.no_data_chunks = no_data_chunks;
  path.send(pending, at);
}

void ClientCore::on_reply(transport::OutgoingCall& call, const Error* error) {
  auto& pending = static_cast<PendingCall&>(call);
  Path& path = *pending.sent_on;
  const TimePoint at = now();
  path.note_reply(pending, at);
  if (error != nullptr) {
    clear(pending.reply);
    log_failure(path, pending, *error);
    fail(pending, *error);
  } else if (const Result<void> decoded = decode_reply(pending.reply)) {
    finish(pending,
           Reply{std::move(pending.reply), pending.transmissions > 1,
                 pending.last_loss ? strikes_of(pending) : nullptr},
           at);
  } else {
    finish(pending, decoded.error(), at);
  }
  if (!is_clear()) {
    send_waiting();
  }
}

void ClientCore::on_lost(Path& path, const Fault& fault) {
  teardown_wait_.start({}, [this] { send_waiting(); });
  std::vector<CallId> to_replay;
  std::vector<CallId> to_drop;
  bool any_needs_drc = false;
  for (PendingCall& pending : calls_) {
    const bool was_in_flight = pending.sent_on == &path;
    if (was_in_flight) {
      path.end_flight(pending);
      clear(pending.message.body);
      clear(pending.reply);
      pending.delayed_copies_gone_at = now() + kDelayedCopyLifetime;
      pending.last_loss = std::make_unique<LastLoss>(LastLoss{&path, path.identity()});
      any_needs_drc = any_needs_drc || (!pending.is_internal && pending.needs_drc());
    } else if (pending.queue != &path.pinned) {
      continue;
    }
    if (pending.is_internal || (pending.is_abandoned && !pending.must_retransmit())) {
      withdraw(pending);
      to_drop.push_back(pending.id);
    } else if (pending.call.connection) {
      fail_soon(pending, {ErrorCode::unreachable, ECONNRESET,
                          "the connection that the call names has closed: " + fault.detail});
    } else if (pending.call.ahead_of_replay) {
      enqueue(pending);
    } else {
      to_replay.push_back(pending.id);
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
      enqueue(*calls_.find(id));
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
    if (PendingCall* found = calls_.find(id); found != nullptr && !found->expiry.armed()) {
      finish(*found, Error{ErrorCode::cancelled, ECANCELED, "the call was abandoned"}, now());
    }
  }
}

void ClientCore::release_held_calls(Path& path) {
  for (PendingCall& pending : calls_) {
    if (path.poison_detector().holds(pending.id)) {
      path.poison_detector().forget(pending.id);
      enqueue(pending);
    }
  }
  send_waiting();
}

}  // namespace rpcrdma::rpc
