#pragma once

// src/lib/rpc/client owns a client's calls and connections: queueing, timeouts, reconnection and
// retransmission. client.cpp brings the public Client's methods onto the loop's thread, where all
// the rest runs. It calls multipath/ to choose a path, and a transport's Channel to send.

#include <cstdint>
#include <memory>

#include "lib/rpc/client/call_table.hpp"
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
class ClientCore final : private Path::Owner, private transport::CallOwner {
 public:
  ClientCore(Environment environment, const Url& server, ClientOptions options);

  /// Ends every call now, and frees the rest on the next turn: one of its callbacks may be running.
  static void dispose(std::unique_ptr<ClientCore> core);

  void connect(Function<void(Result<void>)> on_done);
  CallId call(Call&& call, ReplyHandler&& on_reply);
  void cancel(CallId id);
  bool replace_arguments(CallId id, Message arguments);
  void reconnect() { paths_.reconnect(); }
  void serve(Program program) { dispatcher_->add(std::make_shared<Program>(std::move(program))); }
  void watch(ConnectionWatcher watcher) { watch_.set(std::move(watcher)); }
  ClientStatus status() const;

 private:
  std::size_t calls_waiting() const override { return calls_.size() - internal_calls_; }
  std::size_t calls_to_replay(const Path& path) const override;
  ConnectionId next_connection_id() override { return ++last_connection_; }
  void make_internal_call(Path& path, Call call, ReplyHandler on_reply) override;
  void on_connected(Path& path) override;
  void on_lost(Path& path, const Fault& fault) override;
  void release_held_calls(Path& path) override;
  void send_waiting() override;
  void on_reply(transport::OutgoingCall& call, const Error* error) override;

  TimePoint now() const { return environment_.scheduler.now(); }
  std::optional<Error> reason_to_refuse(const Call& call);
  std::unique_ptr<PendingCall> make_call(Call&& call, ReplyHandler&& on_reply);
  void give_up(PendingCall& pending, Error error);
  void fail_soon(PendingCall& pending, Error error);
  void fail(PendingCall& pending, Error error);
  void log_failure(const Path& path, const PendingCall& pending, const Error& error);
  std::unique_ptr<PendingCall> remove(PendingCall& pending);

  /// `outcome` is a Reply or an Error.
  template <typename Outcome>
  void finish(PendingCall& pending, Outcome&& outcome, TimePoint at) {
    const std::unique_ptr<PendingCall> ended = remove(pending);
    ended->notify_caller(std::forward<Outcome>(outcome), at);
    ended->settle();
  }

  /// Whether no call is queued or held back, so that a new one may go straight to a path.
  bool is_clear() const { return queued_ == 0 && !teardown_wait_.armed() && !paths_.holds_calls(); }
  void send_new(PendingCall& pending, TimePoint at);
  CallQueue& queue_for(const PendingCall& pending);
  void enqueue(PendingCall& pending);
  void leave_queue(PendingCall& pending);
  void withdraw(PendingCall& pending);
  bool send_next();
  bool send_first(CallQueue& queue);
  std::shared_ptr<const detail::StrikeCounts> strikes_of(const PendingCall& pending);
  bool inherit_strikes(PendingCall& pending);
  bool consult_poison_detector(Path& path);
  void transmit(Path& path, PendingCall& pending, TimePoint at, bool no_data_chunks = false);

  Environment environment_;
  ClientOptions options_;
  ConnectionLog log_;
  ConnectionWatch watch_;
  std::shared_ptr<Dispatcher> dispatcher_;
  PathSet paths_;
  ConnectionId last_connection_ = 0;

  CallTable calls_{environment_.seed};
  std::size_t internal_calls_ = 0;

  // The calls that any path may take. Each path has queues for the others.
  CallQueue queue_ahead_;
  CallQueue queue_;
  CallQueue queue_of_bulk_;  ///< Only with several paths. On one, calls keep their order.
  std::size_t queued_ = 0;   ///< In these queues and in those of the paths.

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
