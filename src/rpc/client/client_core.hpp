#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <unordered_map>
#include <vector>

#include "rpc/client/connection.hpp"
#include "rpc/client/pending_call.hpp"
#include "rpc/client/quarantine.hpp"
#include "rpc/environment.hpp"
#include "rpc/refusals.hpp"
#include "rpcrdma/client.hpp"

namespace rpcrdma::rpc {

/// rpcrdma::Client, in any environment. Its methods mean the same.
///
/// It owns the calls. Until it fails, each is in exactly one place: a queue, the quarantine, or a
/// connection.
class ClientCore final : private Connection::Owner {
 public:
  ClientCore(Environment environment, Url server, ClientOptions options);

  /// Ends every call now, and frees the rest on the next turn: one of its callbacks may be running.
  static void dispose(std::unique_ptr<ClientCore> core);

  void connect(Function<void(Result<void>)> on_done);
  CallId call(Call call, ReplyHandler on_reply);
  void cancel(CallId id);
  bool replace_arguments(CallId id, Message arguments);
  void reconnect();
  void serve(Program program) { dispatcher_->add(std::move(program)); }
  void watch(ConnectionWatcher watcher) { watch_.set(std::move(watcher)); }
  ClientStatus status() const;

 private:
  std::size_t calls_waiting() const override { return calls_.size() - greetings_; }
  std::size_t calls_to_replay() const override;
  ConnectionId next_connection_id() override { return ++last_connection_; }
  void on_connected(Connection& connection, bool after_outage) override;
  void on_reply(Connection& connection, Xid xid, Result<Message> reply) override;
  void on_lost(Connection& connection, const Fault& fault) override;

  std::optional<Error> reason_to_refuse(const Call& call) const;
  CallId admit(Call call, ReplyHandler on_reply);
  void enqueue(CallId id, const PendingCall& pending);
  void greet();
  void send_waiting();
  bool send_next(Connection& connection);
  void transmit(Connection& connection, CallId id, bool plainest);
  void give_up(CallId id, Error error);
  void fail_soon(CallId id, Error error);
  void fail(CallId id, Error error);
  void log_failure(const Connection& connection, CallId id, const Error& error);
  void finish(CallId id, Result<Reply> outcome);
  void withdraw(CallId id);

  Environment environment_;
  ClientOptions options_;
  ConnectionLog log_;
  ConnectionWatch watch_;
  std::shared_ptr<Dispatcher> dispatcher_;
  std::unique_ptr<transport::Carrier> carrier_;
  std::vector<std::unique_ptr<Connection>> connections_;
  ConnectionId last_connection_ = 0;

  // Ids rise, so these are in the order of calling, and replays keep it.
  std::map<CallId, PendingCall> calls_;
  std::set<CallId> queue_;
  std::set<CallId> queue_ahead_;
  std::unordered_map<Xid, CallId> by_xid_;
  CallId last_call_ = 0;
  std::size_t in_flight_ = 0;
  std::size_t greetings_ = 0;
  Quarantine quarantine_;

  /// Set while ClientOptions::before_replay holds calls back. Its resume task holds it weakly.
  std::shared_ptr<ClientCore*> replay_gate_;

  CallStatistics statistics_;
  std::uint64_t calls_made_ = 0;
  std::uint64_t replayed_ = 0;
  std::uint64_t credit_waits_ = 0;
  Refusals refusals_{environment_.scheduler};
  bool disposed_ = false;
};

}  // namespace rpcrdma::rpc
