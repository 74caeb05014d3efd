#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>

#include "lib/rpc/connection_log.hpp"
#include "lib/rpc/connection_watch.hpp"
#include "lib/rpc/deferred_errors.hpp"
#include "lib/rpc/server/admission.hpp"
#include "lib/rpc/server/dispatcher.hpp"
#include "lib/transport/channel.hpp"

namespace rpcrdma::rpc {

/// One accepted connection: its calls go to the dispatcher, and it carries the reverse ones.
class ServerConnection final : private transport::ChannelObserver, private transport::CallOwner {
 public:
  using LogWriter = Function<void(ConnectionLog&)>;

  struct Context {
    Scheduler& scheduler;
    Dispatcher& dispatcher;
    Function<void(LogWriter)> log;
    ConnectionLog& calls_log;  ///< The loop's own, since a peer can fail calls at any rate.
    ConnectionWatch& watch;
    Admission& admission;
    std::size_t loop = 0;
    Function<void(ConnectionId)> on_opened;
    Function<void(ConnectionId)> on_closed;  ///< Must not destroy the connection there and then.

    /// While the server stops, new calls stay unanswered: their clients will retransmit them.
    bool taking_calls = true;

    DeferredErrors deferred_errors{scheduler};
  };

  ServerConnection(Context& context, const Admission::Decision& admitted, Transport kind,
                   std::unique_ptr<transport::Channel> channel);

  /// Takes `on_reply`, unless it fails at once.
  Result<void> call(Xid xid, const Call& call, std::string_view host_name, ReplyHandler& on_reply);
  void close(const Fault& fault);

  transport::Channel& channel() { return *channel_; }
  bool is_open() const { return state_ == State::open; }
  bool replying() const { return is_open() && channel_->replying(); }
  ConnectionStatus status() const;

 private:
  enum class State : std::uint8_t { opening, open, closed };

  /// Once sent, it stays until its reply or the close, even if its caller has stopped waiting.
  struct ReverseCall : EncodedCall {
    ReverseCall(CallOwner* connection, Xid call_xid, Scheduler& scheduler)
        : EncodedCall(connection, call_xid), deadline(scheduler) {}

    ReplyHandler on_reply;
    Timer deadline;
    bool is_sent = false;
  };

  void on_open() override;
  void on_call(transport::IncomingCall&& call) override;
  void on_reply(transport::OutgoingCall& call, const Error* error) override;
  void on_undeliverable(Xid xid, const std::string& cause) override;
  void on_closed(Fault fault) override { close(fault); }

  void watch_for_idleness();
  void send_reverse_calls();
  void time_out(ReverseCall& call);
  void end_reverse_call(Xid xid, Result<Reply> outcome);

  Context& context_;
  Origin origin_;
  std::shared_ptr<Admission::Activity> activity_;
  std::shared_ptr<Caller> caller_;  ///< Set once it is open.
  State state_ = State::opening;
  bool used_lately_ = false;
  Timer timer_;  ///< The deadline for opening, and then the idle check.
  std::map<Xid, ReverseCall> reverse_calls_;
  std::deque<Xid> unsent_;
  std::unique_ptr<transport::Channel> channel_;
};

}  // namespace rpcrdma::rpc
