#pragma once

#include <list>
#include <map>

#include "client/rpc/network.hpp"

namespace rpcrdma::client {

/// An RPC client that receives large replies on threads, each with a connection of its own. On a
/// socket, receiving is a copy, which would otherwise bind a mount to one processor. A card needs
/// none, so its calls stay with the main client.
///
/// A thread only carries calls: slots, stateids and caches stay on the loop. It connects to a peer
/// that the main client is using, takes only calls that any path may repeat, and never reconnects.
/// If a call fails there for any reason, the thread ends and the main client takes the call, so
/// every outage is judged and logged in one place.
class ReadThreads final : public RpcClient {
 public:
  /// Less than this is received faster than a thread is woken.
  static constexpr std::size_t kLeastSize = std::size_t{128} << 10;

  /// Threads end after this long without a call, and none starts for as long after a failure.
  static constexpr Duration kRest = std::chrono::seconds(5);

  /// `options` are for the threads' connections.
  ReadThreads(Scheduler& scheduler, std::unique_ptr<RpcClient> main, ClientOptions options,
              std::size_t limit);
  ~ReadThreads() override;

  void connect(Function<void(Result<void>)> on_done) override {
    main_->connect(std::move(on_done));
  }
  CallId call(Call call, ReplyHandler on_reply) override;
  void cancel(CallId id) override;
  void reconnect() override;
  void serve(Program program) override { main_->serve(std::move(program)); }

  /// It counts the threads' calls, and does not list their connections.
  ClientStatus status() const override;

 private:
  struct Thread;

  struct Read {
    Call call;
    ReplyHandler on_reply;  ///< Empty once a cancellation has been reported.
    TimePoint began;
    Thread* thread = nullptr;
    std::optional<CallId> main_id;
  };

  Thread* choose_thread();
  void add_thread();
  void end_thread(Thread& thread);
  void end_threads();
  void send_on_thread(CallId id, Read& read, Thread& thread);
  void send_on_main(CallId id, Read& read);
  void finish(CallId id, Result<Reply> reply);

  /// For a thread: runs `task` on the loop, unless that thread has been ended by then.
  void report(Thread& thread, Task task);

  Scheduler& scheduler_;
  std::unique_ptr<RpcClient> main_;
  const ClientOptions options_;
  const std::size_t limit_;
  std::list<std::shared_ptr<Thread>> threads_;
  std::map<CallId, Read> reads_;
  CallId last_id_;
  TimePoint next_start_;
  ClientStatus ended_;  ///< What the threads that have ended did.
  Timer idle_timer_;
  Timer cancel_timer_;
  std::vector<CallId> cancelled_;
};

}  // namespace rpcrdma::client
