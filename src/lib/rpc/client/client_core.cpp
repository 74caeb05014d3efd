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
      teardown_wait_(environment_.scheduler) {}

void ClientCore::dispose(std::unique_ptr<ClientCore> core) {
  core->disposed_ = true;
  core->watch_.set({});
  core->paths_.shut_down();
  while (!core->calls_.empty()) {
    core->finish(core->calls_.begin()->first, cancelled("the client was closed"));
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
  if (call.xid && by_xid_.contains(*call.xid)) {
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

CallId ClientCore::call(Call call, ReplyHandler on_reply) {
  if (std::optional<Error> error = reason_to_refuse(call)) {
    deferred_errors_.add([pending = std::make_unique<PendingCall>(
                              environment_.scheduler, std::move(call), std::move(on_reply)),
                          cause = std::move(*error)] { pending->end(cause); });
    return ++last_call_;
  }
  ++calls_made_;
  const std::optional<Duration> allowed = time_allowed(options_, call);
  const CallTimer call_timer =
      statistics_.begin(call.program, call.version, call.counted_as.value_or(call.procedure),
                        call.arguments.size(), environment_.scheduler.now());
  const CallId id = admit(std::move(call), std::move(on_reply));
  PendingCall& pending = calls_.rbegin()->second;
  pending.call_timer = call_timer;
  if (allowed) {
    pending.expiry.start(*allowed, [this, id, waited = *allowed] {
      give_up(id, timed_out(waited, paths_.trouble()));
    });
  }
  paths_.need(pending.call);
  send_waiting();
  credit_waits_ += pending.queue == &queue_ || pending.queue == &queue_of_bulk_ ? 1U : 0U;
  return id;
}

void ClientCore::make_internal_call(Path& path, Call call, ReplyHandler on_reply) {
  call.connection = path.connection().id();
  calls_.at(admit(std::move(call), std::move(on_reply))).is_internal = true;
  ++internal_calls_;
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
  if (!inherit_strikes(entry->first, entry->second)) {
    enqueue(entry->first, entry->second);
  }
  return entry->first;
}

void ClientCore::cancel(CallId id) {
  if (const auto found = calls_.find(id); found != calls_.end() && !found->second.is_internal) {
    give_up(id, cancelled("the call was cancelled"));
  }
}

/// Ends the caller's wait, from the loop. The call itself may have to stay: in flight it holds a
/// credit and memory until its reply, and a call with `on_settled` is retransmitted until it is
/// answered.
void ClientCore::give_up(CallId id, Error error) {
  PendingCall& pending = calls_.at(id);
  if (std::exchange(pending.is_abandoned, true)) {
    return;
  }
  if (!pending.must_retransmit()) {
    withdraw(id, pending);
  }
  pending.expiry.start({}, [this, id, cause = std::move(error)] {
    PendingCall& abandoned = calls_.at(id);
    if (abandoned.sent_on == nullptr && !abandoned.must_retransmit()) {
      finish(id, cause);
    } else {
      abandoned.notify_caller(cause);
    }
    send_waiting();
  });
}

bool ClientCore::replace_arguments(CallId id, Message arguments) {
  const auto found = calls_.find(id);
  if (found == calls_.end() || found->second.is_internal) {
    return false;
  }
  found->second.call.arguments = std::move(arguments);
  return true;
}

void ClientCore::log_failure(const Path& path, CallId id, const Error& error) {
  const Call& call = calls_.at(id).call;
  log_.call_failed(
      path.status(), calls_.at(id).xid,
      fmt::format("procedure {} of program {} version {}, with {} of arguments", call.procedure,
                  call.program, call.version, format_bytes(call.arguments.size())),
      error.message);
}

/// Ends a call that is not in flight, from the loop.
void ClientCore::fail_soon(CallId id, Error error) {
  PendingCall& pending = calls_.at(id);
  withdraw(id, pending);
  pending.is_abandoned = true;
  pending.expiry.start({}, [this, id, cause = std::move(error)] { fail(id, cause); });
}

/// Ends a call that the server has not answered. The server's DRC has no entry that would stop a
/// delayed copy from running, so `on_settled` waits until no such copy can still arrive.
void ClientCore::fail(CallId id, Error error) {
  PendingCall& pending = calls_.at(id);
  const TimePoint now = environment_.scheduler.now();
  if (!pending.must_retransmit() || now >= pending.delayed_copies_gone_at) {
    finish(id, std::move(error));
    return;
  }
  withdraw(id, pending);
  pending.is_abandoned = true;
  pending.reply_timer.cancel();
  pending.expiry.start(pending.delayed_copies_gone_at - now,
                       [this, id, error] { finish(id, error); });
  pending.notify_caller(std::move(error));
}

void ClientCore::finish(CallId id, Result<Reply> outcome) {
  const auto node = calls_.extract(id);
  withdraw(id, node.mapped());
  by_xid_.erase(node.mapped().xid);
  internal_calls_ -= node.mapped().is_internal ? 1U : 0U;
  node.mapped().end(std::move(outcome));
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
