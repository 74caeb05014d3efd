#include "lib/rpc/server/server_connection.hpp"

#include <fmt/core.h>

#include <cerrno>

#include "support/wording.hpp"

namespace rpcrdma::rpc {
namespace {

constexpr Duration kOpenTimeout = std::chrono::seconds(10);

/// Longer than a client's own idle timeout of five minutes. It catches clients that vanish where no
/// probe can detect it.
constexpr Duration kIdlePeriod = std::chrono::minutes(6);

constexpr std::size_t kMaxReverseCalls = 1024;

}  // namespace

ServerConnection::ServerConnection(Context& context, const Admission::Decision& admitted,
                                   Transport kind, std::unique_ptr<transport::Channel> channel)
    : context_(context),
      origin_{admitted.id, kind, channel->status().peer},
      activity_(admitted.activity),
      timer_(context.scheduler),
      channel_(std::move(channel)) {
  channel_->observe(*this);
  timer_.start(kOpenTimeout, [this] {
    close({Reason::timeout, ETIMEDOUT, "the handshake took over " + format_duration(kOpenTimeout)});
  });
}

ConnectionStatus ServerConnection::status() const {
  ConnectionStatus status = channel_->status();
  status.id = origin_.connection;
  status.transport = origin_.transport;
  status.thread = context_.loop;
  status.state = is_open() ? ConnectionState::connected : ConnectionState::connecting;
  return status;
}

void ServerConnection::on_open() {
  state_ = State::open;
  caller_ = context_.dispatcher.attach(origin_, *channel_);
  ConnectionStatus opened = status();
  opened.slots = channel_->max_credits();
  context_.log([opened](ConnectionLog& log) { log.connected(opened, std::nullopt); });
  context_.on_opened(origin_.connection);
  watch_for_idleness();
  context_.watch.connected(opened);
  context_.watch.flush();
}

void ServerConnection::watch_for_idleness() {
  used_lately_ = channel_->status().in_flight > 0;
  timer_.start(kIdlePeriod, [this] {
    if (used_lately_) {
      watch_for_idleness();
    } else {
      close({Reason::idle, 0, "unused for over " + format_duration(kIdlePeriod)});
    }
  });
}

void ServerConnection::on_call(transport::IncomingCall&& call) {
  const TimePoint now = context_.scheduler.now();
  used_lately_ = true;
  activity_->latest.store(now, std::memory_order_relaxed);
  activity_->has_called.store(true, std::memory_order_relaxed);
  if (const OrphanedCalls& orphans = context_.dispatcher.orphans();
      orphans.is_over_limit(origin_.peer)) {
    close({Reason::local_error, ENOMEM,
           fmt::format("calls from its address's closed connections are still running, and hold "
                       "over {}",
                       format_bytes(orphans.limit()))});
  } else if (context_.taking_calls) {
    context_.dispatcher.dispatch(caller_, std::move(call), now);
  }
}

void ServerConnection::on_undeliverable(Xid xid, const std::string& cause) {
  context_.calls_log.call_failed(status(), xid, "a call", cause);
}

void ServerConnection::close(const Fault& fault) {
  if (state_ == State::closed) {
    return;
  }
  if (is_open()) {
    context_.log([closed = status(), fault, has_called = activity_->has_called.load()](
                     ConnectionLog& log) { log.closed(closed, fault, has_called); });
    context_.watch.failed(ConnectionEvent::Kind::closed, status(), fault);
  } else if (fault.reason != Reason::shutdown) {
    context_.log(
        [failed = status(), fault](ConnectionLog& log) { log.accept_failed(failed, fault); });
  }
  state_ = State::closed;
  timer_.cancel();
  const bool is_orderly = fault.reason == Reason::idle || fault.reason == Reason::shutdown;
  channel_->close(is_orderly ? fabric::CloseMode::orderly : fabric::CloseMode::abort);
  context_.dispatcher.detach(origin_.connection);
  context_.admission.remove(origin_.connection);
  context_.on_closed(origin_.connection);
  while (!reverse_calls_.empty()) {
    end_reverse_call(
        reverse_calls_.begin()->first,
        Error{ErrorCode::unreachable, ENOTCONN, "the connection closed: " + fault.detail});
  }
}

Result<void> ServerConnection::call(Xid xid, const Call& call, std::string_view host_name,
                                    ReplyHandler& on_reply) {
  if (std::max(reverse_calls_.size(), unsent_.size()) >= kMaxReverseCalls ||
      reverse_calls_.contains(xid)) {
    return Error{ErrorCode::overloaded, EAGAIN, "too many calls are waiting for that client"};
  }
  CallOwner* owner = this;
  ReverseCall& pending =
      reverse_calls_.try_emplace(xid, owner, xid, context_.scheduler).first->second;
  if (Result<void> encoded = pending.encode(call, host_name); !encoded) {
    reverse_calls_.erase(xid);
    return encoded;
  }
  pending.on_reply = std::move(on_reply);
  if (call.deadline) {
    pending.deadline.start(*call.deadline, [this, &pending] { time_out(pending); });
  }
  unsent_.push_back(xid);
  send_reverse_calls();
  return {};
}

void ServerConnection::time_out(ReverseCall& call) {
  const ReplyHandler on_reply = std::move(call.on_reply);
  if (!call.is_sent) {
    reverse_calls_.erase(Xid{call.xid});
  }
  if (on_reply) {
    on_reply(Error{ErrorCode::timed_out, ETIMEDOUT, "the client did not answer in time"});
  }
}

void ServerConnection::send_reverse_calls() {
  while (!unsent_.empty() && channel_->can_call()) {
    const auto found = reverse_calls_.find(unsent_.front());
    unsent_.pop_front();
    if (found != reverse_calls_.end() && !std::exchange(found->second.is_sent, true)) {
      channel_->send_call(found->second);
    }
  }
}

void ServerConnection::on_reply(transport::OutgoingCall& call, const Error* error) {
  const Result<void> decoded = error == nullptr ? decode_reply(call.reply) : *error;
  end_reverse_call(call.xid,
                   decoded ? Result<Reply>(Reply{std::move(call.reply)}) : decoded.error());
  send_reverse_calls();
}

void ServerConnection::end_reverse_call(Xid xid, Result<Reply> outcome) {
  if (const auto node = reverse_calls_.extract(xid); node && node.mapped().on_reply) {
    node.mapped().on_reply(std::move(outcome));
  }
}

}  // namespace rpcrdma::rpc
