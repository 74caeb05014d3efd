#pragma once

// src/lib/rpc/server owns a server's listeners and connections, and dispatches calls to programs.
// It calls drc/, the transports and the application's handlers.
//
// The first loop has the listeners and ServerCore. Each loop, the first too, has a ServerLoop with
// some of the connections. The first loop may wait for the others, so they never wait for it or for
// each other: they post. server.cpp and request.cpp bring the public methods to the right loop.

#include <memory>
#include <vector>

#include "lib/rpc/server/persistent_listener.hpp"
#include "lib/rpc/server/server_loop.hpp"

namespace rpcrdma::rpc {

/// The implementation of rpcrdma::Server, for real or simulated Environments. Its methods mean the
/// same as Server's, and belong to the first loop unless they say otherwise.
class ServerCore {
 public:
  /// `others` are the further loops, whatever `options.threads` says.
  ServerCore(Environment first, ServerOptions options, std::vector<Environment> others = {});

  /// Closes everything now, and frees the further loops' parts. The rest is freed on the next
  /// turn: one of its callbacks may be running.
  static void dispose(std::unique_ptr<ServerCore> core);

  void serve(Program program);
  void serve_others(Procedure procedure);
  void watch(ConnectionWatcher watcher);
  Result<ListenerStatus> listen(const Url& url);
  void stop(Duration timeout, Task on_stopped);
  ServerStatus status() const;
  RestoredReplies record_replies(std::span<const std::span<const std::byte>> earlier,
                                 ReplyRecorder recorder);

  // Any thread may call these two.
  void call(ConnectionId connection, Call call, ReplyHandler on_reply);
  void post(Task task) { shared_->loops.front().mailbox->post(std::move(task)); }

 private:
  /// Runs the task as the owner of that loop, and waits for it.
  void run_on(std::size_t index, Task task) const;
  void for_each_loop(const Function<void(ServerLoop&)>& task) const;

  void hand_over(Transport kind, std::unique_ptr<fabric::DetachedConnection> connection);
  void log_unused_loops(Transport kind) const;
  void finish_stopping(TimePoint give_up);

  Scheduler& scheduler_;
  std::vector<Task> on_stopped_;
  Timer stopping_;
  std::vector<EventLoop*> own_loops_;  ///< By index. Null for the first, and in the simulator.

  // Each of these uses those before it.
  std::unique_ptr<SharedServer> shared_;
  std::vector<std::unique_ptr<ServerLoop>> loops_;
  std::vector<std::unique_ptr<PersistentListener>> listeners_;
};

}  // namespace rpcrdma::rpc
