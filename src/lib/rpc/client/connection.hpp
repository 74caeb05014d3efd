#pragma once

// One connection of a client, which is reopened whenever it is lost. Each reopening has a new
// transport Channel and a new ConnectionId.
//
//            need()                 a channel opens
//     idle ----------> connecting -------------------> connected
//       ^                |    ^                          |    |
//       |  never opened, |    +------- any fault --------+    | unused for idle_timeout
//       |  and unwanted  |                                    |
//       +----------------+------------------------------------+
//
// While it is `connecting`, the Connector's timer is armed.

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "lib/rpc/client/connector.hpp"
#include "lib/rpc/connection_log.hpp"
#include "lib/rpc/connection_watch.hpp"
#include "lib/rpc/server/dispatcher.hpp"

namespace rpcrdma::rpc {

class Connection final : private transport::ChannelObserver, private Connector::Owner {
 public:
  /// Any of these may call back into the connection.
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual std::size_t calls_waiting() const = 0;
    virtual std::size_t calls_to_replay() const = 0;

    /// Whether to go on connecting although it has never opened and no call waits for it.
    virtual bool is_wanted() const = 0;
    virtual ConnectionId next_connection_id() = 0;

    /// `after_outage` is false if the server was there to be reached at once.
    virtual void on_connected(bool after_outage) = 0;

    /// No reply will come to any call that was in flight on it.
    virtual void on_lost(const Fault& fault) = 0;

    /// As in ChannelObserver.
    virtual void on_credits() = 0;
    virtual void on_port_down() = 0;
    virtual bool on_probe_wanted() = 0;
  };

  struct Context {
    Scheduler& scheduler;
    Resolver& resolver;
    transport::ChannelFactory& factory;
    Dispatcher& dispatcher;
    ConnectionLog& log;
    ConnectionWatch& watch;
    Owner& owner;
    Duration idle_timeout;
  };

  Connection(Context context, Connector::Target target, std::uint32_t seed);

  /// A call is waiting.
  void need();

  /// A call is waiting where none was.
  void begin_waiting(TimePoint now) { unanswered_since_ = now; }

  /// Restarts the idle timeout, although the client's calls take other paths.
  void note_use(TimePoint now) { used_at_ = now; }

  /// As Client::connect.
  void connect(Function<void(Result<void>)> on_done);

  bool can_call() const { return state_ == ConnectionState::connected && channel_->can_call(); }
  std::uint32_t credits() const { return channel_->credits(); }  ///< Only while it is connected.
  void send(transport::OutgoingCall& call) { channel_->send_call(call); }

  /// A caller's call was answered, which resets the reconnect backoff.
  void note_progress(TimePoint now);

  /// Closes the connection if it is open, and opens another.
  void replace(const Fault& fault);

  /// If it is connecting, the next attempt starts now.
  void skip_backoff();

  /// As in Connector.
  void follow(const Address& leader, std::uint32_t step) { connector_.follow(leader, step); }
  void hold_off(Duration length) { connector_.hold_off(length); }
  void shorten_hold_off(Duration longest);

  /// Closes it, or stops connecting, until it is needed again.
  void retire(const Fault& fault);

  /// Closes it for good.
  void shut_down();

  ConnectionId id() const { return id_; }
  /// Its `detail` is empty before the first fault.
  const Fault& last_fault() const { return last_fault_; }
  ConnectionState state() const { return state_; }
  ConnectionStatus status() const;

 private:
  /// The time from wanting a connection to having one.
  struct Gap {
    TimePoint began;
    bool follows_loss = false;
    std::uint64_t failures = 0;
    std::optional<Reason> logged_reason;
    TimePoint logged_at;
  };

  Connector::Pace pace() const override;
  void on_channel_opened(std::unique_ptr<transport::Channel> channel) override;
  void on_attempt_failed(const Address& peer, const Fault& fault) override;

  void on_open() override {}
  void on_call(transport::IncomingCall&& call) override;
  void on_undeliverable(Xid xid, const std::string& cause) override;
  void on_closed(Fault fault) override { close(fault, ConnectionState::connecting); }
  void on_credits() override { context_.owner.on_credits(); }
  void on_port_down() override { context_.owner.on_port_down(); }
  bool on_probe_wanted() override { return context_.owner.on_probe_wanted(); }

  void start_connecting(bool follows_loss);
  void close(const Fault& fault, ConnectionState next);
  void close_when_idle();
  void log_failure(const Fault& fault);
  void give_up_connecting(const Fault& fault);
  void answer_connects(const Result<void>& outcome);

  Context context_;
  Url server_;
  ConnectionState state_ = ConnectionState::idle;
  ConnectionId id_ = 0;
  Address peer_;
  Gap gap_;
  TimePoint opened_at_;
  TimePoint used_at_;
  TimePoint unanswered_since_;  ///< Meaningful while a call waits.
  bool needs_answer_ = false;   ///< It was closed by a reply timeout, and no reply has come since.
  std::uint64_t reconnects_ = 0;
  Fault last_fault_{Reason::timeout};
  Timer idle_;

  std::vector<Function<void(Result<void>)>> connects_;
  std::size_t failures_seen_by_connects_ = 0;
  Timer connect_deadline_;

  Connector connector_;
  std::shared_ptr<Caller> server_as_caller_;  ///< Of calls in the reverse direction.
  DeferredDeleter deleter_;
  std::unique_ptr<transport::Channel> channel_;
};

}  // namespace rpcrdma::rpc
