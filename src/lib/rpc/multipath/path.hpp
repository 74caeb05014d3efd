#pragma once

// One path to the server: a connection that is reopened whenever it is lost, the checks that each
// new connection goes through, the calls that depend on the path, and whether it is on probation.
//
//     closed --> introducing --> vetting --> gated --> open
//                (if it is one   vet_connection  before_replay
//                 of several)
//
// A loss leads from any stage back to `closed`.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "lib/rpc/client/connection.hpp"
#include "lib/rpc/client/pending_call.hpp"
#include "lib/rpc/client/poison_detector.hpp"
#include "lib/rpc/environment.hpp"
#include "lib/rpc/multipath/connection_identity.hpp"
#include "lib/rpc/multipath/probation.hpp"
#include "rpcrdma/client.hpp"

namespace rpcrdma::rpc {

class Path final : private Connection::Owner {
 public:
  enum class Stage : std::uint8_t { closed, introducing, vetting, gated, open };

  /// Whoever owns the calls. Any of these may call back into the path.
  class Owner {
   public:
    virtual ~Owner() = default;
    virtual std::size_t calls_waiting() const = 0;
    virtual std::size_t calls_to_replay(const Path& path) const = 0;
    virtual ConnectionId next_connection_id() = 0;

    /// Queues a call of the library's own, which ends with the path's connection.
    virtual void make_internal_call(Path& path, Call call, ReplyHandler on_reply) = 0;
    virtual void on_connected(Path& path) = 0;

    /// No reply will come to any call that was in flight on it.
    virtual void on_lost(Path& path, const Fault& fault) = 0;

    /// Requeues the calls that the path's PoisonDetector holds, so that they do not wait for this
    /// path.
    virtual void release_held_calls(Path& path) = 0;
    virtual void send_waiting() = 0;
  };

  /// The paths of a client that has several.
  class Group {
   public:
    virtual ~Group() = default;
    virtual bool has_open_path() const = 0;
    virtual bool has_open_path_beside(const Path& path) const = 0;

    /// Some path that has been open is open, or is being reopened.
    virtual bool is_in_use() const = 0;

    /// Whether calls had another path for as long as this one was down, from `since`.
    virtual bool carried_on_without(const Path& path, TimePoint since) const = 0;

    virtual bool admits_server_of(const Path& path) = 0;
    virtual void check_open_paths() = 0;
    virtual introduction::LiveConnections live() const = 0;
    virtual void on_connected(Path& path, bool after_outage) = 0;

    /// The path's stage or probation has changed.
    virtual void on_changed(Path& path) = 0;
  };

  struct Context {
    const Environment& environment;
    const ClientOptions& options;
    Dispatcher& dispatcher;
    ConnectionLog& log;
    ConnectionWatch& watch;
    Owner& owner;
  };

  struct Config {
    Url url;
    transport::ChannelFactory& factory;
    Group* group = nullptr;  ///< None if it is the client's only path.
    std::uint32_t number = 1;
    bool is_standby = false;

    /// The new path takes its address from this one, and does not connect before the leader has an
    /// address.
    const Path* leader = nullptr;
    std::uint32_t step = 0;  ///< How far past the leader's, among the addresses of the name.
  };

  Path(Context context, Config config);

  Connection& connection() { return connection_; }
  const Connection& connection() const { return connection_; }
  PoisonDetector& poison_detector() { return poison_detector_; }
  const ConnectionIdentity& identity() const { return identity_; }  ///< Of the latest connection.
  Stage stage() const { return stage_; }
  std::uint32_t number() const { return config_.number; }
  TimePoint connected_at() const { return connected_at_; }
  bool is_standby() const { return config_.is_standby; }
  bool is_leader() const { return config_.leader == nullptr; }
  /// How long paths that are held off may go on waiting, now that this one is lost.
  Duration pause_for_others() const;
  bool is_on_probation() const { return probation_.is_owed(); }

  /// Closed only because nothing has needed it.
  bool is_dormant() const { return connection_.state() == ConnectionState::idle && may_connect(); }

  /// The client is in use, so the path is to be open.
  void need(TimePoint at);

  /// As Client::reconnect. With `may_try_all_addresses` a path that is down also tries the name's
  /// other addresses.
  void reconnect(bool may_try_all_addresses);

  /// Asks the server to close the connections that the client has lost, if the server answers
  /// introductions.
  void report_losses();
  void lift_probation() { probation_.lift(now()); }
  void release_held_calls() { context_.owner.release_held_calls(*this); }

  /// The call must be encoded, and in no queue.
  void send(PendingCall& pending, TimePoint at);

  /// The call is no longer in flight.
  void end_flight(PendingCall& pending);

  /// The call's reply has come, which ends its flight.
  void note_reply(PendingCall& pending, TimePoint at);

  /// Whether the PoisonDetector has a say in what is sent.
  bool holds_calls() const {
    return is_held || poison_detector_.held_count() > 0 || poison_detector_.is_testing();
  }

  std::size_t in_flight() const { return in_flight_.size(); }
  std::size_t load() const { return load_; }
  bool has_room_for_bulk() const;

  /// Calls have waited on it for a while with no reply, so it may be cut.
  bool is_quiet(TimePoint at) const;

  /// The callers' calls that are in flight on this path, or can take no other.
  std::size_t calls_depending() const;

  ConnectionStatus status() const;

  CallQueue pinned;             ///< Calls for the present connection alone.
  CallQueue retransmits_ahead;  ///< As `retransmits`, for calls marked `ahead_of_replay`.
  /// Non-idempotent calls that were lost on this path. They may move only to a path on which the
  /// server's DRC will recognise them.
  CallQueue retransmits;
  bool is_held = false;  ///< The PoisonDetector is holding back other calls.
  std::uint64_t last_turn = 0;

 private:
  std::size_t calls_waiting() const override;
  std::size_t calls_to_replay() const override;
  bool is_wanted() const override;
  ConnectionId next_connection_id() override { return context_.owner.next_connection_id(); }
  void on_connected(bool after_outage) override;
  void on_lost(const Fault& fault) override;
  void on_credits() override { context_.owner.send_waiting(); }
  void on_port_down() override;
  bool on_probe_wanted() override;

  TimePoint now() const { return context_.environment.scheduler.now(); }
  bool may_connect() const;
  ConnectionLog& log() { return own_log_ ? *own_log_ : context_.log; }

  /// Introduces the client, and runs `next`, if any, once the right server has answered.
  void introduce(void (Path::*next)());

  void watch_replies(TimePoint due);
  void check_replies();
  void vet();
  void hold_replay();
  void open();
  void end_probation();
  void reject(const Fault& fault);
  void attribute_loss(const Fault& fault);

  Context context_;
  Config config_;
  std::optional<ConnectionLog> own_log_;  ///< With several paths, each logs its own outages.
  Connection connection_;
  PoisonDetector poison_detector_;
  ConnectionIdentity identity_;
  Stage stage_ = Stage::closed;
  TimePoint connected_at_;
  std::uint32_t program_ = 0;  ///< Of the latest call, for probes.
  std::uint32_t version_ = 0;

  /// Lives as long as the connection. Callbacks that are handed to the layer above hold it weakly.
  std::shared_ptr<Path*> alive_;

  Probation probation_;
  /// The time of a loss that may have been the path's fault or the server's.
  std::optional<TimePoint> unattributed_loss_;
  bool was_rejected_ = false;  ///< Its last connection was.
  Timer probation_end_;
  Timer held_calls_timer_;

  /// Due no later than the first reply timeout. A reply leaves it alone, so it costs a call
  /// nothing.
  Timer reply_timer_;

  CallQueue in_flight_;
  std::size_t internal_in_flight_ = 0;
  std::size_t bulk_in_flight_ = 0;
  std::size_t retransmits_in_flight_ = 0;
  std::size_t load_ = 0;
  std::uint64_t answered_ = 0;
  TimePoint heard_at_;
};

}  // namespace rpcrdma::rpc
