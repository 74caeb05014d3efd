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

ServerConnection::ServerConnection(Context& context, ConnectionId id, Transport kind,
                                   std::unique_ptr<transport::Channel> channel)
    : context_(context),
      origin_{id, kind, channel->status().peer},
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
  status.state = is_open() ? ConnectionState::connected : ConnectionState::connecting;
  return status;
}

void ServerConnection::on_open() {
  state_ = State::open;
  context_.dispatcher.attach(origin_.connection, *channel_);
  ConnectionStatus opened = status();
  opened.slots = channel_->max_credits();
  context_.log.connected(opened, std::nullopt);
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

void ServerConnection::on_call(transport::IncomingCall call) {
  used_lately_ = used_ever_ = true;
  context_.admission.note_call(origin_.connection, context_.scheduler.now());
  if (context_.dispatcher.orphans().bytes_of(origin_.peer) > context_.max_orphan_bytes) {
    close({Reason::local_error, ENOMEM,
           fmt::format("calls from its address's closed connections are still running, and hold "
                       "over {}",
                       format_bytes(context_.max_orphan_bytes))});
  } else if (context_.taking_calls) {
    context_.dispatcher.dispatch(origin_, std::move(call));
  }
}

void ServerConnection::on_undeliverable(Xid xid, const std::string& cause) {
  context_.log.call_failed(status(), xid, "a call", cause);
}

void ServerConnection::close(const Fault& fault) {
  if (state_ == State::closed) {
    return;
  }
  if (is_open()) {
    context_.log.closed(status(), fault, used_ever_);
    context_.watch.failed(ConnectionEvent::Kind::closed, status(), fault);
  } else if (fault.reason != Reason::shutdown) {
    context_.log.accept_failed(status(), fault);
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

void ServerConnection::call(transport::OutgoingCall call, std::optional<Duration> deadline,
                            ReplyHandler on_reply) {
  if (std::max(reverse_calls_.size(), unsent_.size()) >= kMaxReverseCalls) {
    context_.deferred_errors.add([handler = std::move(on_reply)] {
      if (handler) {
        handler(Error{ErrorCode::overloaded, EAGAIN, "too many calls are waiting for that client"});
      }
    });
    return;
  }
  ReverseCall& pending = reverse_calls_.try_emplace(call.xid, context_.scheduler).first->second;
  pending.on_reply = std::move(on_reply);
  if (deadline) {
    pending.deadline.start(*deadline, [this, xid = call.xid] {
      end_reverse_call(xid,
                       Error{ErrorCode::timed_out, ETIMEDOUT, "the client did not answer in time"});
    });
  }
  unsent_.push_back(std::move(call));
  send_reverse_calls();
}

void ServerConnection::send_reverse_calls() {
  while (!unsent_.empty() && channel_->can_call()) {
    transport::OutgoingCall call = std::move(unsent_.front());
    unsent_.pop_front();
    if (reverse_calls_.contains(call.xid)) {
      channel_->send_call(std::move(call));
    }
  }
}

void ServerConnection::on_reply(Xid xid, Result<Message> reply) {
  Result<Message> results = reply ? decode_reply(std::move(*reply)) : std::move(reply);
  end_reverse_call(xid, results ? Result<Reply>(Reply{std::move(*results)}) : results.error());
  send_reverse_calls();
}

void ServerConnection::end_reverse_call(Xid xid, Result<Reply> outcome) {
  if (const auto node = reverse_calls_.extract(xid); node && node.mapped().on_reply) {
    node.mapped().on_reply(std::move(outcome));
  }
}

}  // namespace rpcrdma::rpc
