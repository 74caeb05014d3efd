#include "lib/rpc/client/client_core.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>

#include "support/wording.hpp"

namespace rpcrdma::rpc {
namespace {

/// How long the caller waits in all, if not for ever.
std::optional<Duration> time_allowed(const ClientOptions& options, const Call& call) {
  if (!options.max_retries) {
    return call.deadline;
  }
  constexpr Duration kAsGoodAsNever = std::chrono::hours(24 * 365);
  constexpr std::uint32_t kMostRetries = 1000;
  Duration total{};
  for (std::uint32_t tries = 0; tries <= std::min(*options.max_retries, kMostRetries); ++tries) {
    total += std::min(reply_timeout_after(options, tries), kAsGoodAsNever / kMostRetries);
  }
  return std::min(total, call.deadline.value_or(total));
}

Error cancelled(const char* why) { return {ErrorCode::cancelled, ECANCELED, why}; }

Error timed_out(Duration waited, const std::string& trouble) {
  std::string message = "the server gave no reply in " + format_duration(waited);
  if (!trouble.empty()) {
    message += ", and is not connected: " + trouble;
  }
  return {ErrorCode::timed_out, ETIMEDOUT, std::move(message)};
}

ClientOptions sanitized(ClientOptions options) {
  // With an idle timeout of zero, a connection would close before anybody had heard that it opened.
  options.idle_timeout = std::max<Duration>(options.idle_timeout, std::chrono::milliseconds(1));
  return options;
}

}  // namespace

ClientCore::ClientCore(Environment environment, const Url& server, ClientOptions options)
    : environment_(std::move(environment)),
      options_(sanitized(std::move(options))),
      log_(environment_.scheduler, options_.logger, transport::Role::client),
      watch_(environment_.scheduler),
      dispatcher_(std::make_shared<Dispatcher>(environment_.scheduler, log_)),
      paths_({environment_, options_, *dispatcher_, log_, watch_, *this}, server),
      teardown_wait_(environment_.scheduler) {
  if (const std::optional<ClientLineage>& lineage = options_.lineage) {
    // An introduction abandons every connection with a lower id than its own client's first.
    constexpr ConnectionId kIdsPerGeneration = 1'000'000;
    environment_.instance_id = {lineage->id[0], lineage->id[1]};
    last_connection_ = lineage->generation * kIdsPerGeneration;
  }
}

void ClientCore::dispose(std::unique_ptr<ClientCore> core) {
  core->disposed_ = true;
  core->watch_.set({});
  core->paths_.shut_down();
  while (core->calls_.size() > 0) {
    core->finish(*core->calls_.begin(), cancelled("the client was closed"), core->now());
  }
  core->deferred_errors_.run_all();
  Scheduler& scheduler = core->environment_.scheduler;
  scheduler.post([remains = std::move(core)] {});
}

void ClientCore::connect(Function<void(Result<void>)> on_done) {
  if (!on_done) {
    on_done = [](const Result<void>&) {};
  }
  if (disposed_) {
    deferred_errors_.add(
        [handler = std::move(on_done)] { handler(cancelled("the client was closed")); });
  } else {
    paths_.connect(std::move(on_done));
  }
}

std::optional<Error> ClientCore::reason_to_refuse(const Call& call) {
  if (disposed_) {
    return cancelled("the client was closed");
  }
  if (calls_.size() >= Client::kMaxWaitingCalls) {
    return Error{ErrorCode::overloaded, EAGAIN, "too many calls are waiting; let some end first"};
  }
  if (call.deadline && *call.deadline < Duration::zero()) {
    return Error{ErrorCode::timed_out, ETIMEDOUT, "its deadline had passed, so it was not sent"};
  }
  if (call.xid && calls_.has_xid(*call.xid)) {
    return Error{ErrorCode::invalid_argument, EBUSY,
                 "an earlier call with that XID has not been answered yet"};
  }
  if (!call.bulk_destination.empty() && call.bulk_destination.size() < call.max_bulk_size) {
    return Error{ErrorCode::invalid_argument, EINVAL,
                 "the call's bulk_destination is smaller than its max_bulk_size"};
  }
  if (call.connection && paths_.find(*call.connection) == nullptr) {
    return Error{ErrorCode::unreachable, ENOTCONN,
                 "the connection that the call names is not open"};
  }
  return std::nullopt;
}

std::unique_ptr<PendingCall> ClientCore::make_call(Call&& call, ReplyHandler&& on_reply) {
  transport::CallOwner& owner = *this;
  return std::make_unique<PendingCall>(owner, environment_.scheduler, std::move(call),
                                       std::move(on_reply));
}

CallId ClientCore::call(Call&& call, ReplyHandler&& on_reply) {
  std::optional<Error> error = reason_to_refuse(call);
  std::unique_ptr<PendingCall> made = make_call(std::move(call), std::move(on_reply));
  if (error) {
    deferred_errors_.add([refused = std::move(made), cause = std::move(*error)] {
      refused->notify_caller(cause, {});
      refused->settle();
    });
    return calls_.spare_id();
  }
  ++calls_made_;
  PendingCall& pending = calls_.add(std::move(made));
  const Call& added = pending.call;
  const TimePoint made_at = now();
  pending.call_timer =
      statistics_.begin(added.program, added.version, added.counted_as.value_or(added.procedure),
                        added.arguments.size(), made_at);
  if (const std::optional<Duration> allowed = time_allowed(options_, added)) {
    pending.expiry.start(*allowed, [this, &pending, waited = *allowed] {
      give_up(pending, timed_out(waited, paths_.trouble()));
    });
  }
  send_new(pending, made_at);
  return pending.id;
}

void ClientCore::make_internal_call(Path& path, Call call, ReplyHandler on_reply) {
  call.connection = path.connection().id();
  PendingCall& pending = calls_.add(make_call(std::move(call), std::move(on_reply)));
  pending.is_internal = true;
  ++internal_calls_;
  enqueue(pending);
}

void ClientCore::cancel(CallId id) {
  if (PendingCall* pending = calls_.find(id); pending != nullptr && !pending->is_internal) {
    give_up(*pending, cancelled("the call was cancelled"));
  }
}

/// Ends the caller's wait, from the loop. The call itself may have to stay: in flight it holds a
/// credit and memory until its reply, and a call with `on_settled` is retransmitted until it is
/// answered.
void ClientCore::give_up(PendingCall& pending, Error error) {
  if (std::exchange(pending.is_abandoned, true)) {
    return;
  }
  if (!pending.must_retransmit()) {
    withdraw(pending);
  }
  pending.expiry.start({}, [this, &pending, cause = std::move(error)] {
    if (pending.sent_on == nullptr && !pending.must_retransmit()) {
      finish(pending, cause, now());
    } else {
      pending.notify_caller(cause, now());
    }
    send_waiting();
  });
}

bool ClientCore::replace_arguments(CallId id, Message arguments) {
  PendingCall* pending = calls_.find(id);
  if (pending == nullptr || pending->is_internal) {
    return false;
  }
  pending->call.arguments = std::move(arguments);
  return true;
}

void ClientCore::log_failure(const Path& path, const PendingCall& pending, const Error& error) {
  const Call& call = pending.call;
  log_.call_failed(
      path.status(), pending.xid,
      fmt::format("procedure {} of program {} version {}, with {} of arguments", call.procedure,
                  call.program, call.version, format_bytes(call.arguments.size())),
      error.message);
}

/// Ends a call that is not in flight, from the loop.
void ClientCore::fail_soon(PendingCall& pending, Error error) {
  withdraw(pending);
  pending.is_abandoned = true;
  pending.expiry.start({}, [this, &pending, cause = std::move(error)] { fail(pending, cause); });
}

/// Ends a call that the server has not answered. The server's DRC has no entry that would stop a
/// delayed copy from running, so `on_settled` waits until no such copy can still arrive.
void ClientCore::fail(PendingCall& pending, Error error) {
  const TimePoint failed_at = now();
  if (!pending.must_retransmit() || failed_at >= pending.delayed_copies_gone_at) {
    finish(pending, std::move(error), failed_at);
    return;
  }
  withdraw(pending);
  pending.is_abandoned = true;
  pending.expiry.start(pending.delayed_copies_gone_at - failed_at,
                       [this, &pending, error] { finish(pending, error, now()); });
  pending.notify_caller(std::move(error), failed_at);
}

std::unique_ptr<PendingCall> ClientCore::remove(PendingCall& pending) {
  withdraw(pending);
  internal_calls_ -= pending.is_internal ? 1U : 0U;
  return calls_.remove(pending);
}

ClientStatus ClientCore::status() const {
  ClientStatus status{.waiting = calls_waiting(),
                      .calls = calls_made_,
                      .replayed = replayed_,
                      .procedures = statistics_.rows()};
  paths_.describe(status);
  // The queues are common to all paths, so they are listed once, under the first open connection.
  const auto open =
      std::ranges::find(status.connections, ConnectionState::connected, &ConnectionStatus::state);
  if (open != status.connections.end()) {
    const std::size_t queued = queue_ahead_.size() + queue_.size() + queue_of_bulk_.size();
    open->waits.insert(open->waits.begin(), {"credit", queued, credit_waits_});
  }
  return status;
}

}  // namespace rpcrdma::rpc
