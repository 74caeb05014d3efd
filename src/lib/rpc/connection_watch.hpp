#pragma once

#include <deque>
#include <memory>

#include "lib/base/fault.hpp"
#include "rpcrdma/scheduler.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma::rpc {

/// Tells the application of connection events, in order and from the loop: they arise where its
/// code could not safely run. Nothing waits here for longer than a turn.
class ConnectionWatch {
 public:
  explicit ConnectionWatch(Scheduler& scheduler) : next_turn_(scheduler) {}

  /// An empty watcher ends the telling, of events that are waiting too.
  void set(ConnectionWatcher watcher);

  void connected(const ConnectionStatus& connection);
  void failed(ConnectionEvent::Kind kind, const ConnectionStatus& connection, const Fault& fault);

  /// Tells now what is waiting. The watcher may close the client or server.
  void flush();

 private:
  void add(ConnectionEvent event);

  std::shared_ptr<ConnectionWatcher> watcher_;  ///< Shared, since it may replace itself.
  std::deque<ConnectionEvent> waiting_;
  Timer next_turn_;
};

}  // namespace rpcrdma::rpc
