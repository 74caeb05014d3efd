#include "rpc/client/client_core.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "base/wording.hpp"

namespace rpcrdma::rpc {
namespace {

/// How long the network may still deliver what was sent on a connection that has since been
/// aborted.
constexpr Duration kStrayLifetime = std::chrono::seconds(5);

/// The wait for a reply after `timeouts` earlier ones: linear backoff, as nfs(5) has it for TCP.
Duration reply_wait(const ClientOptions& options, std::uint32_t timeouts) {
  constexpr Duration kLongest = std::chrono::minutes(10);
  const Duration step = options.reply_timeout;
  return step >= kLongest / (std::int64_t{timeouts} + 1) ? std::max(step, kLongest)
                                                         : step * (timeouts + 1);
}

/// How long the caller waits in all, if not for ever.
std::optional<Duration> time_allowed(const ClientOptions& options, const Call& call) {
  if (!options.max_retries) {
    return call.deadline;
  }
  constexpr Duration kAsGoodAsNever = std::chrono::hours(24 * 365);
  constexpr std::uint32_t kMostRetries = 1000;
  Duration total{};
  for (std::uint32_t tries = 0; tries <= std::min(*options.max_retries, kMostRetries); ++tries) {
    total += std::min(reply_wait(options, tries), kAsGoodAsNever / kMostRetries);
  }
  return std::min(total, call.deadline.value_or(total));
}

/// Whether a call in flight can have been the cause.
bool is_suspicious(Reason reason) {
  return reason != Reason::idle && reason != Reason::shutdown && reason != Reason::requested &&
         reason != Reason::reply_timeout && reason != Reason::device_removed &&
         reason != Reason::address_changed;
}

Error cancelled(const char* why) { return {ErrorCode::cancelled, ECANCELED, why}; }

Error timed_out(Duration waited, const ConnectionStatus& connection) {
  std::string message = "the server gave no reply in " + spell_duration(waited);
  if (connection.state == ConnectionState::connecting && !connection.last_error.empty()) {
    message += ", and is not connected: " + connection.last_error;
  }
  return {ErrorCode::timed_out, ETIMEDOUT, std::move(message)};
}

}  // namespace

ClientCore::ClientCore(Environment environment, Url server, ClientOptions options)
    : environment_(std::move(environment)),
      options_(std::move(options)),
      log_(environment_.scheduler, options_.logger, transport::Role::client),
      watch_(environment_.scheduler),
      dispatcher_(std::make_shared<Dispatcher>(environment_.scheduler, log_)),
      carrier_(environment_.make_carrier(server.transport,
                                         {.path = {.reserved_port = options_.reserved_port,
                                                   .traffic_class = options_.traffic_class,
                                                   .silence_timeout = options_.silence_timeout},
                                          .memory_registration = options_.memory_registration,
                                          .memory_budget = options_.memory_budget,
                                          .logger = options_.logger})),
      quarantine_(environment_.scheduler, options_.silence_timeout, [this] { send_waiting(); }) {
  // With none at all, a connection would close before anybody had heard that it opened.
  options_.idle_timeout = std::max<Duration>(options_.idle_timeout, std::chrono::milliseconds(1));
  const Connection::Context context{
      environment_.scheduler, *environment_.resolver, *carrier_, *dispatcher_, log_, watch_, *this,
      options_.idle_timeout};
  connections_.push_back(std::make_unique<Connection>(
      context, Dialer::Target{std::move(server), options_.family}, environment_.seed));
}

void ClientCore::dispose(std::unique_ptr<ClientCore> core) {
  core->disposed_ = true;
  core->watch_.set({});
  for (const auto& connection : core->connections_) {
    connection->shut_down();
  }
  while (!core->calls_.empty()) {
    core->finish(core->calls_.begin()->first, cancelled("the client was closed"));
  }
  core->refusals_.tell_all();
  Scheduler& scheduler = core->environment_.scheduler;
  scheduler.post([remains = std::move(core)] {});
}

void ClientCore::connect(Function<void(Result<void>)> on_done) {
  if (!on_done) {
    on_done = [](const Result<void>&) {};
  }
  if (disposed_) {
    refusals_.add([handler = std::move(on_done)] { handler(cancelled("the client was closed")); });
  } else {
    connections_.front()->connect(std::move(on_done));
  }
}

void ClientCore::reconnect() {
  for (const auto& connection : connections_) {
    if (!disposed_) {
      connection->replace({Reason::requested, 0, "a fresh connection was asked for"});
    }
  }
}

std::optional<Error> ClientCore::reason_to_refuse(const Call& call) const {
  if (disposed_) {
    return cancelled("the client was closed");
  }
  if (calls_.size() >= Client::kMaxWaitingCalls) {
    return Error{ErrorCode::overloaded, EAGAIN, "too many calls are waiting; let some end first"};
  }
  if (call.deadline && *call.deadline < Duration::zero()) {
    return Error{ErrorCode::timed_out, ETIMEDOUT, "its deadline had passed, so it was not sent"};
  }
  if (call.xid && by_xid_.contains(*call.xid)) {
    return Error{ErrorCode::invalid_argument, EBUSY,
                 "an earlier call with that XID has not been answered yet"};
  }
  if (!call.bulk_destination.empty() && call.bulk_destination.size() < call.max_bulk_size) {
    return Error{ErrorCode::invalid_argument, EINVAL,
                 "the call's bulk_destination is smaller than its max_bulk_size"};
  }
  return std::nullopt;
}

CallId ClientCore::call(Call call, ReplyHandler on_reply) {
  if (std::optional<Error> error = reason_to_refuse(call)) {
    refusals_.add([pending = std::make_unique<PendingCall>(environment_.scheduler, std::move(call),
                                                           std::move(on_reply)),
                   cause = std::move(*error)] { pending->end(cause); });
    return ++last_call_;
  }
  ++calls_made_;
  const std::optional<Duration> allowed = time_allowed(options_, call);
  const Tally tally =
      statistics_.begin(call.program, call.version, call.counted_as.value_or(call.procedure),
                        call.arguments.size(), environment_.scheduler.now());
  const CallId id = admit(std::move(call), std::move(on_reply));
  PendingCall& pending = calls_.rbegin()->second;
  pending.tally = tally;
  if (allowed) {
    pending.expiry.start(*allowed, [this, id, waited = *allowed] {
      give_up(id, timed_out(waited, connections_.front()->status()));
    });
  }
  for (const auto& connection : connections_) {
    connection->need();
  }
  send_waiting();
  credit_waits_ += queue_.contains(id) ? 1U : 0U;
  return id;
}

CallId ClientCore::admit(Call call, ReplyHandler on_reply) {
  // XIDs wrap, and one call may wait while four billion others come and go.
  Xid xid = 0;
  do {
    ++last_call_;
    xid = call.xid.value_or(environment_.seed + static_cast<Xid>(last_call_));
  } while (!by_xid_.try_emplace(xid, last_call_).second);
  const auto entry = calls_.try_emplace(calls_.end(), last_call_, environment_.scheduler,
                                        std::move(call), std::move(on_reply));
  entry->second.xid = xid;
  enqueue(entry->first, entry->second);
  return entry->first;
}

void ClientCore::enqueue(CallId id, const PendingCall& pending) {
  (pending.call.ahead_of_replay ? queue_ahead_ : queue_).insert(id);
}

void ClientCore::cancel(CallId id) {
  if (const auto found = calls_.find(id); found != calls_.end() && !found->second.is_greeting) {
    give_up(id, cancelled("the call was cancelled"));
  }
}

/// Ends the caller's wait, from the loop. The call itself may have to stay: in flight it holds a
/// credit and memory until its reply, and one that others must not overtake is followed to its end.
void ClientCore::give_up(CallId id, Error error) {
  PendingCall& pending = calls_.at(id);
  if (std::exchange(pending.is_abandoned, true)) {
    return;
  }
  if (!pending.must_go_on()) {
    withdraw(id);
  }
  pending.expiry.start({}, [this, id, cause = std::move(error)] {
    PendingCall& abandoned = calls_.at(id);
    if (abandoned.carrier == nullptr && !abandoned.must_go_on()) {
      finish(id, cause);
    } else {
      abandoned.tell_caller(cause);
    }
    send_waiting();
  });
}

bool ClientCore::replace_arguments(CallId id, Message arguments) {
  const auto found = calls_.find(id);
  if (found == calls_.end() || found->second.is_greeting) {
    return false;
  }
  found->second.call.arguments = std::move(arguments);
  return true;
}

std::size_t ClientCore::calls_to_replay() const {
  return static_cast<std::size_t>(
      std::ranges::count_if(calls_, [](const auto& entry) { return entry.second.sends > 0; }));
}

void ClientCore::on_connected(Connection& /*connection*/, bool after_outage) {
  credit_waits_ = 0;
  if (after_outage) {
    quarantine_.on_outage();
  }
  if (calls_to_replay() > 0) {
    greet();
  }
  if (options_.before_replay) {
    replay_gate_ = std::make_shared<ClientCore*>(this);
    options_.before_replay([gate = std::weak_ptr(replay_gate_)] {
      if (const auto core = gate.lock()) {
        (*core)->replay_gate_.reset();
        (*core)->send_waiting();
      }
    });
  }
  send_waiting();
}

/// Puts a NULL call before the replays. A new RDMA connection has one credit until its first reply,
/// which a slow call would hold up; and a reply shows the quarantine that the connection works.
void ClientCore::greet() {
  const Call& oldest = calls_.begin()->second.call;
  const CallId id =
      admit({.program = oldest.program, .version = oldest.version, .ahead_of_replay = true}, {});
  calls_.at(id).is_greeting = true;
  ++greetings_;
}

void ClientCore::send_waiting() {
  for (const auto& connection : connections_) {
    while (connection->can_call() && send_next(*connection)) {
    }
  }
}

/// False if nothing may be sent now. No callback of a caller runs inside it.
bool ClientCore::send_next(Connection& connection) {
  using enum Quarantine::Ruling::Action;
  if (!queue_ahead_.empty()) {
    transmit(connection, *queue_ahead_.begin(), false);
    return true;
  }
  const Quarantine::Ruling ruling =
      replay_gate_ ? Quarantine::Ruling{hold} : quarantine_.next(in_flight_);
  if (ruling.action == hold || (ruling.action == carry_on && queue_.empty())) {
    return false;
  }
  if (ruling.action == fail) {
    const Error error{
        ErrorCode::undeliverable, EIO,
        fmt::format("it broke {} connections in a row that worked without it; check the "
                    "path's MTU, and the server's log",
                    Quarantine::kConvictionsToFail)};
    log_failure(connection, ruling.call, error);
    fail_soon(ruling.call, error);
  } else {
    transmit(connection, ruling.action == carry_on ? *queue_.begin() : ruling.call,
             ruling.action == send_plainest);
  }
  return true;
}

void ClientCore::transmit(Connection& connection, CallId id, bool plainest) {
  PendingCall& pending = calls_.at(id);
  Result<transport::OutgoingCall> outgoing =
      encode_call(pending.xid, pending.call, environment_.host_name);
  if (!outgoing) {
    fail_soon(id, outgoing.error());
    return;
  }
  (pending.call.ahead_of_replay ? queue_ahead_ : queue_).erase(id);
  pending.carrier = &connection;
  ++in_flight_;
  replayed_ += pending.sends++ > 0 ? 1U : 0U;

  // A second copy on the same connection would need a second credit, and tell us nothing new.
  const Duration wait = reply_wait(options_, pending.timeouts);
  pending.patience.start(wait, [&pending, wait] {
    ++pending.timeouts;
    pending.carrier->replace(
        {Reason::reply_timeout, ETIMEDOUT, "the server gave no reply in " + spell_duration(wait)});
  });
  outgoing->plainest = plainest;
  connection.send(std::move(*outgoing));
}

void ClientCore::on_reply(Connection& connection, Xid xid, Result<Message> reply) {
  const CallId id = by_xid_.at(xid);
  PendingCall& pending = calls_.at(id);
  pending.carrier = nullptr;
  --in_flight_;
  quarantine_.on_reply();
  if (!pending.is_greeting) {
    connection.note_progress();
  }
  if (!reply) {
    log_failure(connection, id, reply.error());
    fail(id, reply.error());
  } else if (Result<Message> results = decode_reply(std::move(*reply))) {
    finish(id, Reply{std::move(*results), pending.sends > 1});
  } else {
    finish(id, results.error());
  }
  send_waiting();
}

void ClientCore::on_lost(Connection& connection, const Fault& fault) {
  replay_gate_.reset();
  std::vector<CallId> to_replay;
  std::vector<CallId> to_drop;
  for (auto& [id, pending] : calls_) {
    const bool was_in_flight = pending.carrier == &connection;
    if (was_in_flight) {
      pending.carrier = nullptr;
      pending.patience.cancel();
      pending.strays_gone_at = environment_.scheduler.now() + kStrayLifetime;
      --in_flight_;
    }
    if (pending.is_greeting || (was_in_flight && pending.is_abandoned && !pending.must_go_on())) {
      to_drop.push_back(id);
    } else if (was_in_flight && pending.call.ahead_of_replay) {
      enqueue(id, pending);
    } else if (was_in_flight) {
      to_replay.push_back(id);
    }
  }
  quarantine_.on_lost(to_replay, is_suspicious(fault.reason));
  if (quarantine_.has_convictions()) {
    // A server that was briefly down would pass for the suspect's victim, unless we look now.
    connection.skip_backoff();
  }
  for (const CallId id : to_replay) {
    if (!quarantine_.holds(id)) {
      queue_.insert(id);
    }
  }
  for (const CallId id : to_drop) {
    // One whose caller has yet to be told is finished by its own timer.
    if (!calls_.at(id).expiry.armed()) {
      finish(id, cancelled("the call was abandoned"));
    }
  }
}

void ClientCore::log_failure(const Connection& connection, CallId id, const Error& error) {
  const Call& call = calls_.at(id).call;
  log_.call_failed(
      connection.status(), calls_.at(id).xid,
      fmt::format("procedure {} of program {} version {}, with {} of arguments", call.procedure,
                  call.program, call.version, spell_bytes(call.arguments.size())),
      error.message);
}

/// Ends a call that is not in flight, from the loop.
void ClientCore::fail_soon(CallId id, Error error) {
  withdraw(id);
  PendingCall& pending = calls_.at(id);
  pending.is_abandoned = true;
  pending.expiry.start({}, [this, id, cause = std::move(error)] { fail(id, cause); });
}

/// Ends a call that the server has not answered. Its reply cache therefore cannot stop a stray
/// copy, so the calls that must not overtake this one wait until there can be none.
void ClientCore::fail(CallId id, Error error) {
  PendingCall& pending = calls_.at(id);
  const TimePoint now = environment_.scheduler.now();
  if (!pending.must_go_on() || now >= pending.strays_gone_at) {
    finish(id, std::move(error));
    return;
  }
  withdraw(id);
  pending.is_abandoned = true;
  pending.patience.cancel();
  pending.expiry.start(pending.strays_gone_at - now, [this, id, error] { finish(id, error); });
  pending.tell_caller(std::move(error));
}

void ClientCore::finish(CallId id, Result<Reply> outcome) {
  withdraw(id);
  const auto node = calls_.extract(id);
  by_xid_.erase(node.mapped().xid);
  greetings_ -= node.mapped().is_greeting ? 1U : 0U;
  node.mapped().end(std::move(outcome));
}

void ClientCore::withdraw(CallId id) {
  queue_.erase(id);
  queue_ahead_.erase(id);
  quarantine_.forget(id);
}

ClientStatus ClientCore::status() const {
  ClientStatus status{.waiting = calls_waiting(),
                      .calls = calls_made_,
                      .replayed = replayed_,
                      .memory = carrier_->memory(),
                      .procedures = statistics_.rows()};
  for (const auto& connection : connections_) {
    ConnectionStatus& added = status.connections.emplace_back(connection->status());
    if (added.state == ConnectionState::connected) {
      added.waits.insert(added.waits.begin(),
                         {"credit", queue_.size() + queue_ahead_.size(), credit_waits_});
    }
  }
  return status;
}

}  // namespace rpcrdma::rpc
