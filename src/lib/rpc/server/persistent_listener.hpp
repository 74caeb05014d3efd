#pragma once

#include <memory>

#include "lib/rpc/connection_log.hpp"
#include "lib/transport/channel.hpp"

namespace rpcrdma::rpc {

/// Listens on one address, and listens again whenever the device or the address goes away and comes
/// back.
class PersistentListener {
 public:
  /// As in fabric::ListenerEvents.
  struct Receiver {
    Function<void(std::unique_ptr<transport::Channel>)> on_connection;
    Function<void(std::unique_ptr<fabric::DetachedConnection>)> on_detached;
  };

  PersistentListener(Scheduler& scheduler, transport::ChannelFactory& factory, ConnectionLog& log,
                     Url url, Address address, Receiver receiver);

  /// Fails only for a cause that retrying will not cure, such as a port that is in use.
  Result<void> start();

  const ListenerStatus& status() const { return status_; }

 private:
  Result<void, Fault> try_to_listen();
  void retry_after(const Fault& fault, LogLevel level);

  transport::ChannelFactory& factory_;
  ConnectionLog& log_;
  Address address_;
  Receiver receiver_;
  ListenerStatus status_;
  Timer retry_;
  std::unique_ptr<fabric::Listener> listener_;
};

}  // namespace rpcrdma::rpc
