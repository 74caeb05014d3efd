// The half of ClientCore that queues calls, sends them, and takes them back from a lost connection.

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "lib/rpc/client/client_core.hpp"
#include "support/wording.hpp"

/// What each path's quarantine knew of a call when it was answered.
struct rpcrdma::detail::Suspicion : std::map<const rpc::Path*, rpc::Quarantine::Record> {};

namespace rpcrdma::rpc {
namespace {

/// How long the network may still deliver what was sent on a connection that has since been
/// aborted.
constexpr Duration kStrayLifetime = std::chrono::seconds(5);

/// Whether a call in flight can have been the cause.
bool is_suspicious(Reason reason) {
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
  if (pending.must_be_known()) {
    Path& home = *pending.doubt->path;
    return call.ahead_of_replay ? home.in_doubt_ahead : home.in_doubt;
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
  if (pending.doubt) {
    for (Path& path : paths_) {
      path.quarantine().forget(id);
    }
  }
}

std::size_t ClientCore::calls_to_replay(const Path& path) const {
  return static_cast<std::size_t>(std::ranges::count_if(calls_, [&path](const auto& entry) {
    const PendingCall& pending = entry.second;
    return pending.was_lost_on(path) && pending.carrier == nullptr && !pending.is_own;
  }));
}

/// Puts a NULL call before the replays. A new RDMA connection has one credit until its first reply,
/// which a slow call would hold up; and a reply shows the quarantine that the connection works.
/// One of several paths has its introduction for that.
void ClientCore::on_connected(Path& path) {
  if (!paths_.is_single()) {
    return;
  }
  credit_waits_ = 0;
  if (calls_to_replay(path) > 0) {
    const Call& oldest = calls_.begin()->second.call;
    make_own_call(path, {.program = oldest.program, .version = oldest.version}, {});
  }
}

void ClientCore::send_waiting() {
  while (!clearing_.armed() && !disposed_ && send_next()) {
  }
}

/// False if nothing may be sent now. No callback of a caller runs inside it.
bool ClientCore::send_next() {
  for (Path& path : paths_) {
    if (!path.pinned.empty() && path.connection().can_call()) {
      transmit(path, *path.pinned.begin(), calls_.at(*path.pinned.begin()), false);
      return true;
    }
    if (send_first(path.in_doubt_ahead)) {
      return true;
    }
  }
  if (send_first(queue_ahead_)) {
    return true;
  }
  for (Path& path : paths_) {
    if (path.stage() == Path::Stage::open && path.connection().can_call() &&
        obey_quarantine(path)) {
      return true;
    }
  }
  for (const Path& path : paths_) {
    if (send_first(path.in_doubt)) {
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

std::shared_ptr<const detail::Suspicion> ClientCore::suspicion_of(CallId id,
                                                                  const PendingCall& pending) {
  if (!pending.doubt) {
    return nullptr;
  }
  auto suspicion = std::make_shared<detail::Suspicion>();
  for (Path& path : paths_) {
    if (const auto record = path.quarantine().record_of(id)) {
      suspicion->emplace(&path, *record);
    }
  }
  return suspicion->empty() ? nullptr : suspicion;
}

/// Gives whether a quarantine holds the call. One that cannot move would be tied to that path.
bool ClientCore::inherit_suspicion(CallId id, PendingCall& pending) {
  const auto suspicion = std::move(pending.call.suspicion);
  if (!suspicion || pending.call.connection || !(pending.call.may_move || paths_.is_single())) {
    return false;
  }
  bool is_held = false;
  for (Path& path : paths_) {
    if (const auto found = suspicion->find(&path); found != suspicion->end()) {
      pending.doubt = std::make_unique<Doubt>(Doubt{&path, path.route()});
      const bool may_hold = !is_held && path.stage() == Path::Stage::open;
      is_held = path.quarantine().adopt(id, found->second, may_hold) || is_held;
    }
  }
  return is_held;
}

/// True if the ruling was about a suspect.
bool ClientCore::obey_quarantine(Path& path) {
  using enum Quarantine::Ruling::Action;
  // A suspect may break every path, and would then convict whoever was on trial on another.
  if (path.quarantine().held_count() > 0 && !path.quarantine().has_trial() &&
      std::ranges::any_of(paths_, [](Path& other) { return other.quarantine().has_trial(); })) {
    path.is_held = false;
    return false;
  }
  const Quarantine::Ruling ruling = path.quarantine().next(path.in_flight());
  path.is_held = ruling.action == hold;
  if (ruling.action == hold || ruling.action == carry_on) {
    return false;
  }
  if (ruling.action == fail) {
    const Error error{
        ErrorCode::undeliverable, EIO,
        fmt::format("it broke {} connections in a row that worked without it; check the "
                    "path's MTU, and the server's log",
                    Quarantine::kConvictionsToFail)};
    log_failure(path, ruling.call, error);
    fail_soon(ruling.call, error);
  } else {
    transmit(path, ruling.call, calls_.at(ruling.call), ruling.action == send_plainest);
  }
  return true;
}

void ClientCore::transmit(Path& path, CallId id, PendingCall& pending, bool plainest) {
  Result<transport::OutgoingCall> outgoing =
      encode_call(pending.xid, pending.call, environment_.host_name);
  if (!outgoing) {
    fail_soon(id, outgoing.error());
    return;
  }
  leave_queue(id, pending);
  replayed_ += pending.sends++ > 0 ? 1U : 0U;

  // A second copy on the same connection would need a second credit, and tell us nothing new.
  const Duration wait = reply_wait(options_, pending.timeouts);
  pending.patience.start(wait, [&pending, wait] {
    ++pending.timeouts;
    pending.carrier->connection().replace(
        {Reason::reply_timeout, ETIMEDOUT, "the server gave no reply in " + spell_duration(wait)});
  });
  outgoing->plainest = plainest;
  path.send(pending, std::move(*outgoing));
}

void ClientCore::on_reply(Path& path, Xid xid, Result<Message> reply) {
  const CallId id = by_xid_.at(xid);
  PendingCall& pending = calls_.at(id);
  path.unload(pending);
  if (!pending.is_own) {
    path.note_progress();
  }
  if (!reply) {
    log_failure(path, id, reply.error());
    fail(id, reply.error());
  } else if (Result<Message> results = decode_reply(std::move(*reply))) {
    finish(id, Reply{std::move(*results), pending.sends > 1, suspicion_of(id, pending)});
  } else {
    finish(id, results.error());
  }
  send_waiting();
}

void ClientCore::on_lost(Path& path, const Fault& fault) {
  clearing_.start({}, [this] { send_waiting(); });
  std::vector<CallId> to_replay;
  std::vector<CallId> to_drop;
  bool is_any_in_doubt = false;
  for (auto& [id, pending] : calls_) {
    const bool was_in_flight = pending.carrier == &path;
    if (was_in_flight) {
      path.unload(pending);
      pending.patience.cancel();
      pending.strays_gone_at = environment_.scheduler.now() + kStrayLifetime;
      pending.doubt = std::make_unique<Doubt>(Doubt{&path, path.route()});
      is_any_in_doubt = is_any_in_doubt || (!pending.is_own && pending.must_be_known());
    } else if (pending.queue != &path.pinned) {
      continue;
    }
    if (pending.is_own || (pending.is_abandoned && !pending.must_go_on())) {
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
  Quarantine& quarantine = path.quarantine();
  quarantine.on_lost(to_replay, is_suspicious(fault.reason));
  if (quarantine.has_convictions()) {
    // A server that was briefly down would pass for the suspect's victim, unless we look now.
    path.connection().skip_backoff();
  }
  for (const CallId id : to_replay) {
    if (!quarantine.holds(id)) {
      enqueue(id, calls_.at(id));
    }
  }
  if (!paths_.is_single() && is_any_in_doubt) {
    for (Path& other : paths_) {
      other.report_losses();
    }
  }
  for (const CallId id : to_drop) {
    // One whose caller has yet to be told is finished by its own timer. An earlier one's task may
    // have closed the client.
    if (const auto found = calls_.find(id);
        found != calls_.end() && !found->second.expiry.armed()) {
      finish(id, Error{ErrorCode::cancelled, ECANCELED, "the call was abandoned"});
    }
  }
}

void ClientCore::release_suspects(Path& path) {
  for (auto& [id, pending] : calls_) {
    if (path.quarantine().holds(id)) {
      path.quarantine().forget(id);
      enqueue(id, pending);
    }
  }
  send_waiting();
}

}  // namespace rpcrdma::rpc
