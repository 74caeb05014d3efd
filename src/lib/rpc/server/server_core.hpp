#pragma once

// src/lib/rpc/server owns a server's listeners and connections, and dispatches calls to programs.
// It runs on the loop's thread: server.cpp and request.cpp bring the public Server's and Request's
// methods there. It calls drc/, the transports and the application's handlers.

#include <map>
#include <memory>
#include <vector>

#include "lib/rpc/deferred_deleter.hpp"
#include "lib/rpc/environment.hpp"
#include "lib/rpc/server/persistent_listener.hpp"
#include "lib/rpc/server/server_connection.hpp"
#include "rpcrdma/server.hpp"

namespace rpcrdma::rpc {

/// The implementation of rpcrdma::Server, for a real or a simulated Environment. Its methods mean
/// the same as Server's.
class ServerCore {
 public:
  ServerCore(Environment environment, ServerOptions options);

  /// Closes everything now, and frees it on the next turn: one of its callbacks may be running.
  static void dispose(std::unique_ptr<ServerCore> core);

  void serve(Program program) { dispatcher_->add(std::move(program)); }
  void serve_others(Procedure procedure) { dispatcher_->add_for_others(std::move(procedure)); }
  void watch(ConnectionWatcher watcher) { watch_.set(std::move(watcher)); }
  Result<ListenerStatus> listen(const Url& url);
  void stop(Duration timeout, Task on_stopped);
  void call(ConnectionId connection, const Call& call, ReplyHandler on_reply);
  ServerStatus status() const;
  RestoredReplies record_replies(std::span<const std::span<const std::byte>> earlier,
                                 ReplyRecorder recorder) {
    return dispatcher_->record_replies(earlier, std::move(recorder));
  }

 private:
  transport::ChannelFactory& factory_for(Transport kind);
  void accept(Transport kind, std::unique_ptr<transport::Channel> channel);
  void finish_stopping(TimePoint give_up);
  void close_connections();

  Environment environment_;
  ServerOptions options_;
  ConnectionLog log_;
  ConnectionWatch watch_;
  std::shared_ptr<Dispatcher> dispatcher_;
  Admission admission_;
  ServerConnection::Context context_;
  ConnectionId last_connection_ = 0;
  Xid next_xid_;
  std::vector<Task> on_stopped_;
  Timer stopping_;

  // Each of these uses those before it.
  std::map<Transport, std::unique_ptr<transport::ChannelFactory>> factories_;
  DeferredDeleter deleter_;
  std::map<ConnectionId, std::unique_ptr<ServerConnection>> connections_;
  std::vector<std::unique_ptr<PersistentListener>> listeners_;
};

}  // namespace rpcrdma::rpc
