#include "lib/rpc/client/connection.hpp"

#include <cerrno>

#include "support/wording.hpp"

namespace rpcrdma::rpc {
namespace {

using namespace std::chrono_literals;

constexpr Duration kConnectTimeout = 8s;

/// A connection that lasts this long resets the reconnect backoff, even if it carried nothing.
constexpr Duration kStableAfter = 2s;

/// A gap longer than this was an outage, even if no attempt had failed by its end.
constexpr Duration kBriefGap = 2s;

/// Status reports an outage once calls have waited this long with none answered.
constexpr Duration kLongSilence = 10s;

/// An outage's failures are logged when their reason changes, and otherwise as reminders.
constexpr Duration kReminderPeriod = 30s;
constexpr Duration kNewReasonPeriod = 2s;

}  // namespace

Connection::Connection(Context context, Connector::Target target, std::uint32_t seed)
    : context_(context),
      server_(target.url),
      idle_(context.scheduler),
      connect_deadline_(context.scheduler),
      connector_(context.scheduler, context.resolver, context.factory, std::move(target), seed,
                 *this),
      deleter_(context.scheduler) {}

void Connection::need() {
  if (state_ == ConnectionState::idle) {
    start_connecting(false);
  } else if (state_ == ConnectionState::connecting) {
    connector_.reschedule();
  }
}

void Connection::connect(Function<void(Result<void>)> on_done) {
  connects_.push_back(std::move(on_done));
  if (state_ == ConnectionState::connected) {
    connect_deadline_.start({}, [this] { answer_connects({}); });
    return;
  }
  if (!connect_deadline_.armed()) {
    failures_seen_by_connects_ = 0;
    connect_deadline_.start(kConnectTimeout, [this] {
      const Fault fault{Reason::timeout, ETIMEDOUT,
                        "no answer for " + format_duration(kConnectTimeout)};
      log_failure(fault);
      give_up_connecting(fault);
    });
  }
  need();
}

void Connection::start_connecting(bool follows_loss) {
  state_ = ConnectionState::connecting;
  id_ = context_.owner.next_connection_id();
  gap_ = {.began = context_.scheduler.now(), .follows_loss = follows_loss};
  if (!follows_loss) {
    connector_.reset_backoff();
  }
  connector_.start(follows_loss ? std::optional(last_fault_.reason) : std::nullopt);
}

Connector::Pace Connection::pace() const {
  if (context_.owner.calls_waiting() == 0 && connects_.empty()) {
    return Connector::Pace::relaxed;
  }
  const bool is_first = !gap_.follows_loss && gap_.failures == 0 && connector_.attempts() == 0;
  return is_first ? Connector::Pace::first : Connector::Pace::urgent;
}

void Connection::on_channel_opened(std::unique_ptr<transport::Channel> channel) {
  channel_ = std::move(channel);
  channel_->observe(*this);
  state_ = ConnectionState::connected;
  opened_at_ = used_at_ = context_.scheduler.now();
  reconnects_ += gap_.follows_loss ? 1 : 0;
  close_when_idle();
  // After a reply timeout, a quick reconnect shows only that the server's kernel is alive. The
  // outage goes on until a call is answered.
  needs_answer_ = needs_answer_ && gap_.failures == 0 && opened_at_ - gap_.began <= kBriefGap &&
                  context_.owner.calls_waiting() > 0;
  if (!needs_answer_) {
    unanswered_since_ = opened_at_;
  }

  ConnectionStatus opened = status();
  peer_ = opened.peer;
  server_as_caller_ = context_.dispatcher.attach({id_, server_.transport, peer_}, *channel_);
  opened.slots = channel_->max_credits();
  const Recovery recovery{opened_at_ - gap_.began, connector_.attempts(),
                          context_.owner.calls_to_replay(), needs_answer_};
  const bool was_logged_as_down = gap_.follows_loss || (gap_.logged_reason && connects_.empty());
  context_.log.connected(opened, was_logged_as_down ? std::optional(recovery) : std::nullopt);
  context_.watch.connected(opened);

  context_.owner.on_connected(gap_.failures > 0 || recovery.outage > kBriefGap);
  answer_connects({});
}

void Connection::on_attempt_failed(const Address& peer, const Fault& fault) {
  ++gap_.failures;
  peer_ = peer;
  log_failure(fault);
  context_.watch.failed(ConnectionEvent::Kind::connect_failed, status(), fault);
  if (connects_.empty() || ++failures_seen_by_connects_ >= connector_.address_count()) {
    give_up_connecting(fault);
  }
}

void Connection::log_failure(const Fault& fault) {
  last_fault_ = fault;
  const TimePoint now = context_.scheduler.now();
  const Duration quiet = gap_.logged_reason == fault.reason ? kReminderPeriod : kNewReasonPeriod;
  if (gap_.logged_reason && now - gap_.logged_at < quiet) {
    return;
  }
  gap_.logged_reason = fault.reason;
  gap_.logged_at = now;
  ConnectionStatus failed = status();
  failed.in_flight = context_.owner.calls_waiting();
  const bool goes_on = gap_.follows_loss || failed.in_flight > 0 || context_.owner.is_wanted();
  const Recovery so_far{now - gap_.began, connector_.attempts()};
  context_.log.connect_failed(failed, server_, fault,
                              goes_on ? std::optional(so_far) : std::nullopt);
}

/// Fails the pending connect() requests. Attempts go on if the connection is still wanted, or was
/// lost.
void Connection::give_up_connecting(const Fault& fault) {
  if (!gap_.follows_loss && context_.owner.calls_waiting() == 0 && !context_.owner.is_wanted()) {
    connector_.stop();
    state_ = ConnectionState::idle;
  }
  answer_connects(connect_error(server_, fault));
}

void Connection::answer_connects(const Result<void>& outcome) {
  connect_deadline_.cancel();
  for (const auto& on_done : std::exchange(connects_, {})) {
    on_done(outcome);
  }
}

void Connection::on_call(transport::IncomingCall&& call) {
  used_at_ = context_.scheduler.now();
  context_.dispatcher.dispatch(server_as_caller_, std::move(call), used_at_);
}

void Connection::on_undeliverable(Xid xid, const std::string& cause) {
  context_.log.call_failed(status(), xid, "a call from the server", cause);
}

void Connection::note_progress(TimePoint now) {
  unanswered_since_ = used_at_ = now;
  connector_.reset_backoff();
  if (std::exchange(needs_answer_, false)) {
    context_.log.answered(status());
  }
}

void Connection::close_when_idle() {
  const TimePoint now = context_.scheduler.now();
  if (context_.owner.calls_waiting() > 0) {
    used_at_ = now;
  }
  if (const Duration unused = now - used_at_; unused < context_.idle_timeout) {
    idle_.start(context_.idle_timeout - unused, [this] { close_when_idle(); });
  } else {
    close({Reason::idle, 0,
           "unused for " + format_duration(context_.idle_timeout) + "; it reopens when needed"},
          ConnectionState::idle);
  }
}

void Connection::replace(const Fault& fault) {
  if (fault.reason == Reason::requested) {
    connector_.reset_backoff();
  }
  if (state_ == ConnectionState::connected) {
    close(fault, ConnectionState::connecting);
  } else if (state_ == ConnectionState::idle) {
    start_connecting(false);
  } else {
    connector_.try_all_addresses();
    connector_.try_now();
  }
}

void Connection::skip_backoff() {
  if (state_ == ConnectionState::connecting) {
    connector_.try_now();
  }
}

void Connection::shorten_hold_off(Duration longest) {
  if (!connector_.is_held_off()) {
    return;
  }
  if (longest == Duration::zero()) {
    skip_backoff();
  } else if (connector_.time_to_next_attempt() > longest) {
    connector_.hold_off(longest);
  }
}

void Connection::retire(const Fault& fault) {
  if (state_ == ConnectionState::connected) {
    close(fault, ConnectionState::idle);
  } else {
    connector_.stop();
    state_ = ConnectionState::idle;
  }
  answer_connects(Error{ErrorCode::cancelled, ECANCELED, "the client was closed"});
}

void Connection::shut_down() { retire({Reason::shutdown, 0, "the client is stopping"}); }

void Connection::close(const Fault& fault, ConnectionState next) {
  const bool reconnecting = next == ConnectionState::connecting;
  ConnectionStatus closing = status();
  // A call that is still on its way must never arrive after a later one.
  channel_->close(closing.in_flight > 0 ? fabric::CloseMode::abort : fabric::CloseMode::orderly);
  closing.in_flight = context_.owner.calls_waiting();
  context_.log.closed(closing, fault, reconnecting);
  context_.watch.failed(ConnectionEvent::Kind::closed, closing, fault);
  context_.dispatcher.detach(id_);
  idle_.cancel();

  // Every rkey that the old channel advertised is invalid before any call is retransmitted: a
  // device has stopped its queue pair by now, and any other is destroyed before the Connector's
  // timer runs.
  transport::Channel& closed = *channel_;
  deleter_.delete_later(std::move(channel_), closed);
  state_ = next;
  needs_answer_ = reconnecting && (needs_answer_ || fault.reason == Reason::reply_timeout);
  if (reconnecting) {
    last_fault_ = fault;
    if (context_.scheduler.now() - opened_at_ >= kStableAfter) {
      connector_.reset_backoff();
    }
    start_connecting(true);
  }
  context_.owner.on_lost(fault);
}

ConnectionStatus Connection::status() const {
  ConnectionStatus status = channel_ ? channel_->status() : ConnectionStatus{.peer = peer_};
  status.id = id_;
  status.state = state_;
  status.transport = server_.transport;
  status.reconnects = reconnects_;
  status.last_error = last_fault_.detail;
  if (state_ == ConnectionState::connecting) {
    status.outage = context_.scheduler.now() - gap_.began;
    status.next_attempt = connector_.time_to_next_attempt();
  } else if (state_ == ConnectionState::connected && context_.owner.calls_waiting() > 0) {
    const Duration silence = context_.scheduler.now() - unanswered_since_;
    if (needs_answer_ || silence >= kLongSilence) {
      status.outage = silence;
    }
  }
  return status;
}

}  // namespace rpcrdma::rpc
