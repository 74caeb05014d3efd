#include "lib/rpc/connection_watch.hpp"

namespace rpcrdma::rpc {

void ConnectionWatch::set(ConnectionWatcher watcher) {
  watcher_ = watcher ? std::make_shared<ConnectionWatcher>(std::move(watcher)) : nullptr;
  if (!watcher_) {
    waiting_.clear();
  }
}

void ConnectionWatch::connected(const ConnectionStatus& connection) {
  add({.kind = ConnectionEvent::Kind::connected, .connection = connection});
}

void ConnectionWatch::failed(ConnectionEvent::Kind kind, const ConnectionStatus& connection,
                             const Fault& fault) {
  add({kind, connection, to_string(fault.reason), fault.number, fault.detail});
}

void ConnectionWatch::add(ConnectionEvent event) {
  if (watcher_) {
    waiting_.push_back(std::move(event));
    if (!next_turn_.armed()) {
      next_turn_.start({}, [this] { flush(); });
    }
  }
}

void ConnectionWatch::flush() {
  while (!waiting_.empty()) {
    const ConnectionEvent event = std::move(waiting_.front());
    waiting_.pop_front();
    const std::shared_ptr<ConnectionWatcher> watcher = watcher_;
    (*watcher)(event);
  }
}

}  // namespace rpcrdma::rpc
