#pragma once

// src/lib/rpc/client owns a client's calls and connections: queueing, timeouts, reconnection and
// retransmission. client.cpp brings the public Client's methods onto the loop's thread, where all
// the rest runs. It calls multipath/ to choose a path, and a transport's Channel to send.

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>

#include "lib/rpc/client/pending_call.hpp"
#include "lib/rpc/deferred_errors.hpp"
#include "lib/rpc/environment.hpp"
#include "lib/rpc/multipath/path_set.hpp"
#include "rpcrdma/client.hpp"

namespace rpcrdma::rpc {

/// The implementation of rpcrdma::Client, for a real or a simulated Environment. Its methods mean
/// the same as Client's.
///
/// It owns the calls. Until a call fails, it is in exactly one place: in a queue, held by a path's
/// PoisonDetector, or in flight on a connection. client_core.cpp begins and ends calls, and
/// client_sending.cpp moves them between those places.
class ClientCore final : private Path::Owner {
 public:
  ClientCore(Environment environment, const Url& server, ClientOptions options);

  /// Ends every call now, and frees the rest on the next turn: one of its callbacks may be running.
  static void dispose(std::unique_ptr<ClientCore> core);

  void connect(Function<void(Result<void>)> on_done);
  CallId call(Call call, ReplyHandler on_reply);
  void cancel(CallId id);
  bool replace_arguments(CallId id, Message arguments);
  void reconnect() { paths_.reconnect(); }
  void serve(Program program) { dispatcher_->add(std::move(program)); }
  void watch(ConnectionWatcher watcher) { watch_.set(std::move(watcher)); }
  ClientStatus status() const;

 private:
  std::size_t calls_waiting() const override { return calls_.size() - internal_calls_; }
  std::size_t calls_to_replay(const Path& path) const override;
  ConnectionId next_connection_id() override { return ++last_connection_; }
  void make_internal_call(Path& path, Call call, ReplyHandler on_reply) override;
  void on_connected(Path& path) override;
  void on_reply(Path& path, Xid xid, Result<Message> reply) override;
  void on_lost(Path& path, const Fault& fault) override;
  void release_held_calls(Path& path) override;
  void send_waiting() override;

  std::optional<Error> reason_to_refuse(const Call& call);
  CallId admit(Call call, ReplyHandler on_reply);
  void give_up(CallId id, Error error);
  void fail_soon(CallId id, Error error);
  void fail(CallId id, Error error);
  void log_failure(const Path& path, CallId id, const Error& error);
  void finish(CallId id, Result<Reply> outcome);

  CallQueue& queue_for(const PendingCall& pending);
  void enqueue(CallId id, PendingCall& pending);
  void withdraw(CallId id, PendingCall& pending);
  bool send_next();
  bool send_first(const CallQueue& queue);
  std::shared_ptr<const detail::StrikeCounts> strikes_of(CallId id, const PendingCall& pending);
  bool inherit_strikes(CallId id, PendingCall& pending);
  bool consult_poison_detector(Path& path);
  void transmit(Path& path, CallId id, PendingCall& pending, bool no_data_chunks);

  Environment environment_;
  ClientOptions options_;
  ConnectionLog log_;
  ConnectionWatch watch_;
  std::shared_ptr<Dispatcher> dispatcher_;
  PathSet paths_;
  ConnectionId last_connection_ = 0;

  std::map<CallId, PendingCall> calls_;
  std::unordered_map<Xid, CallId> by_xid_;
  CallId last_call_ = 0;
  std::size_t internal_calls_ = 0;

  // The calls that any path may take. Each path has queues for the others.
  CallQueue queue_ahead_;
  CallQueue queue_;
  CallQueue queue_of_bulk_;  ///< Only with several paths. On one, calls keep their order.

  /// Holds back all sending until a lost connection has been destroyed, and with it every rkey that
  /// it advertised.
  Timer teardown_wait_;

  CallStatistics statistics_;
  std::uint64_t calls_made_ = 0;
  std::uint64_t replayed_ = 0;
  std::uint64_t credit_waits_ = 0;
  DeferredErrors deferred_errors_{environment_.scheduler};
  bool disposed_ = false;
};

}  // namespace rpcrdma::rpc
