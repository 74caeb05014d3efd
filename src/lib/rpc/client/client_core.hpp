#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <unordered_map>

#include "lib/rpc/client/pending_call.hpp"
#include "lib/rpc/environment.hpp"
#include "lib/rpc/multipath/path_set.hpp"
#include "lib/rpc/deferred_errors.hpp"
#include "rpcrdma/client.hpp"

namespace rpcrdma::rpc {

/// rpcrdma::Client, in any environment. Its methods mean the same.
///
/// It owns the calls. Until it fails, each is in exactly one place: a queue, a path's quarantine,
/// or a connection. client_core.cpp begins and ends calls, and client_sending.cpp moves them
/// between those places.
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
  std::size_t calls_waiting() const override { return calls_.size() - own_calls_; }
  std::size_t calls_to_replay(const Path& path) const override;
  ConnectionId next_connection_id() override { return ++last_connection_; }
  void make_own_call(Path& path, Call call, ReplyHandler on_reply) override;
  void on_connected(Path& path) override;
  void on_reply(Path& path, Xid xid, Result<Message> reply) override;
  void on_lost(Path& path, const Fault& fault) override;
  void release_suspects(Path& path) override;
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
  std::shared_ptr<const detail::Suspicion> suspicion_of(CallId id, const PendingCall& pending);
  bool inherit_suspicion(CallId id, PendingCall& pending);
  bool obey_quarantine(Path& path);
  void transmit(Path& path, CallId id, PendingCall& pending, bool plainest);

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
  std::size_t own_calls_ = 0;

  // The calls that any path may take. Each path has queues for the others.
  CallQueue queue_ahead_;
  CallQueue queue_;
  CallQueue queue_of_bulk_;  ///< Only with several paths. On one, calls keep their order.

  /// Armed until a lost connection is gone, and with it every key that it gave out.
  Timer clearing_;

  CallStatistics statistics_;
  std::uint64_t calls_made_ = 0;
  std::uint64_t replayed_ = 0;
  std::uint64_t credit_waits_ = 0;
  Refusals refusals_{environment_.scheduler};
  bool disposed_ = false;
};

}  // namespace rpcrdma::rpc
