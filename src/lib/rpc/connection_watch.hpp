#pragma once

#include <deque>
#include <memory>

#include "lib/base/fault.hpp"
#include "rpcrdma/scheduler.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma::rpc {

/// Delivers connection events to the application, in order and from the loop, because they arise
/// where the application's code could not safely run. No event waits here for longer than a turn.
class ConnectionWatch {
 public:
  explicit ConnectionWatch(Scheduler& scheduler) : next_turn_(scheduler) {}

  /// An empty watcher stops delivery, and drops the events that are waiting.
  void set(ConnectionWatcher watcher);

  void connected(const ConnectionStatus& connection);
  void failed(ConnectionEvent::Kind kind, const ConnectionStatus& connection, const Fault& fault);

  /// Delivers the waiting events now. The watcher may close the client or server.
  void flush();

 private:
  void add(ConnectionEvent event);

  std::shared_ptr<ConnectionWatcher> watcher_;  ///< Shared, since it may replace itself.
  std::deque<ConnectionEvent> waiting_;
  Timer next_turn_;
};

}  // namespace rpcrdma::rpc
