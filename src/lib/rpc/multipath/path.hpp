#pragma once

// One way to the server: a connection that is reopened whenever it is lost, the checks that each
// new one goes through, the calls that depend on it, and how far it is trusted.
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
#include "lib/rpc/multipath/probation.hpp"
#include "lib/rpc/multipath/connection_identity.hpp"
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
    virtual void make_own_call(Path& path, Call call, ReplyHandler on_reply) = 0;
    virtual void on_connected(Path& path) = 0;
    virtual void on_reply(Path& path, Xid xid, Result<Message> reply) = 0;

    /// No reply will come to any call that was in flight on it.
    virtual void on_lost(Path& path, const Fault& fault) = 0;

    /// The calls in its quarantine are not to wait for it.
    virtual void release_suspects(Path& path) = 0;
    virtual void send_waiting() = 0;
  };

  /// The paths of a client that has several.
  class Team {
   public:
    virtual ~Team() = default;
    virtual bool has_open_path() const = 0;

    /// Some path that has been open is open, or is being reopened.
    virtual bool is_in_use() const = 0;

    /// Whether calls had another way for as long as this path was away, from `since`.
    virtual bool carried_on_without(const Path& path, TimePoint since) const = 0;

    virtual bool admits_server_of(const Path& path) = 0;
    virtual introduction::Roll roll() const = 0;
    virtual void on_connected(Path& path, bool after_outage) = 0;

    /// Its stage or its standing is another.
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

  struct Place {
    Url url;
    transport::Carrier& carrier;
    Team* team = nullptr;  ///< None if it is the client's only path.
    std::uint32_t number = 1;
    bool is_standby = false;

    /// It takes its address from this path, and is not dialed before that has one.
    const Path* leader = nullptr;
    std::uint32_t step = 0;  ///< How far past the leader's, among the addresses of the name.
  };

  Path(Context context, Place place);

  Connection& connection() { return connection_; }
  const Connection& connection() const { return connection_; }
  Quarantine& quarantine() { return quarantine_; }
  const Route& route() const { return route_; }  ///< Of its latest connection.
  Stage stage() const { return stage_; }
  std::uint32_t number() const { return place_.number; }
  TimePoint connected_at() const { return connected_at_; }
  bool is_standby() const { return place_.is_standby; }
  bool is_leader() const { return place_.leader == nullptr; }
  bool is_on_probation() const { return probation_.is_owed(); }

  /// Closed only because nothing has needed it.
  bool is_dormant() const { return connection_.state() == ConnectionState::idle && may_dial(); }

  /// The client is in use, so the path is to be open.
  void need();

  /// As Client::reconnect. With `may_roam` one that is down also tries the name's other addresses.
  void reconnect(bool may_roam);

  /// Has the server close the connections that the client has lost, if it is one that can.
  void report_losses();
  void lift_probation() { probation_.lift(now()); }
  void release_suspects() { context_.owner.release_suspects(*this); }

  void send(PendingCall& pending, transport::OutgoingCall call);

  /// The call is no longer in flight.
  void unload(PendingCall& pending);

  /// A caller's call was answered.
  void note_progress() {
    ++answered_;
    connection_.note_progress();
  }

  std::size_t in_flight() const { return in_flight_; }
  std::size_t load() const { return load_; }
  bool has_room_for_bulk() const;

  /// Calls have waited on it for a while with no reply, so it may be cut.
  bool is_quiet(TimePoint at) const;

  /// The callers' calls that are in flight on it, or can go no other way.
  std::size_t calls_depending() const;

  ConnectionStatus status() const;

  CallQueue pinned;          ///< For its present connection alone.
  CallQueue in_doubt_ahead;  ///< As `in_doubt`, and marked `ahead_of_replay`.
  CallQueue in_doubt;        ///< Lost on it, and free to move only where they will be known.
  bool is_held = false;      ///< By its quarantine's latest ruling.
  std::uint64_t last_turn = 0;

 private:
  std::size_t calls_waiting() const override;
  std::size_t calls_to_replay() const override;
  bool is_wanted() const override;
  ConnectionId next_connection_id() override { return context_.owner.next_connection_id(); }
  void on_connected(bool after_outage) override;
  void on_reply(Xid xid, Result<Message> reply) override;
  void on_lost(const Fault& fault) override;

  TimePoint now() const { return context_.environment.scheduler.now(); }
  bool may_dial() const;
  ConnectionLog& log() { return own_log_ ? *own_log_ : context_.log; }

  /// Introduces the client, and runs `next`, if any, once the right server has answered.
  void ask_who_answers(void (Path::*next)());

  void vet();
  void hold_replay();
  void open();
  void end_probation();
  void reject(const Fault& fault);
  void judge_loss(const Fault& fault);

  Context context_;
  Place place_;
  std::optional<ConnectionLog> own_log_;  ///< One of several paths has outages of its own.
  Connection connection_;
  Quarantine quarantine_;
  Route route_;
  Stage stage_ = Stage::closed;
  TimePoint connected_at_;

  /// As old as the connection. What is handed to the layer above holds it weakly.
  std::shared_ptr<Path*> life_;

  Probation probation_;
  std::optional<TimePoint> unjudged_loss_;  ///< Whether it was the path's fault is not yet known.
  Timer probation_end_;
  Timer suspects_wait_;

  std::size_t in_flight_ = 0;
  std::size_t own_in_flight_ = 0;
  std::size_t bulk_in_flight_ = 0;
  std::size_t resent_in_flight_ = 0;
  std::size_t load_ = 0;
  std::uint64_t answered_ = 0;
  TimePoint heard_at_;
};

}  // namespace rpcrdma::rpc
