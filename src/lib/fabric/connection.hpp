#pragma once

// What RDMA endpoints and byte streams have in common.

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>

#include "lib/base/fault.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/function.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::fabric {

struct PathOptions {
  /// Connect from a port below 1024 if the process may, and else from any port.
  bool reserved_port = false;

  std::optional<std::uint8_t> traffic_class;

  /// A socket fails with Reason::timeout within this long of the path going silent, busy or idle. A
  /// peer whose kernel still answers never trips it, even if it has stopped reading. On a device it
  /// sets the ACK timeout.
  Duration silence_timeout = std::chrono::seconds(5);

  bool relaxed_ordering = true;  ///< For the MRs of a device.
};

enum class CloseMode : std::uint8_t {
  orderly,  ///< What the kernel has already taken is still delivered.
  abort,    ///< Discards unsent data: a late WRITE could overwrite newer data.
};

/// Accepts connections until it is destroyed. Those already handed over live on.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual Address address() const = 0;
};

/// An incoming connection on its way from its listener's loop to another. Any thread may hold it.
/// Destroying it turns the peer away.
struct DetachedConnection {
  virtual ~DetachedConnection() = default;

  Address peer;
  std::optional<int> numa_node;  ///< Of its RDMA device.
};

/// No callback may destroy the listener.
template <typename Connection>
struct ListenerEvents {
  Function<void(std::unique_ptr<Connection>)> on_connection;

  /// The listener is dead, as after its device is removed. Its owner should make a new one.
  Function<void(Fault)> on_lost;

  /// A peer was turned away before there was a connection to hand over. May be empty.
  Function<void(const Address& peer, const Fault&)> on_refused;

  /// If set, a listener of channels gives each connection to this instead, for
  /// ChannelFactory::adopt.
  Function<void(std::unique_ptr<DetachedConnection>)> on_detached;
};

/// Adapts `events` for the layer below. `wrap` turns each connection of that layer into the type
/// that `events` expects.
template <typename Inner, typename Outer, typename Wrap>
ListenerEvents<Inner> wrapping(ListenerEvents<Outer> events, Wrap wrap) {
  return {[hand_over = std::move(events.on_connection), send_away = std::move(events.on_detached),
           convert = std::move(wrap)](std::unique_ptr<Inner> connection) {
            send_away ? send_away(connection->detach()) : hand_over(convert(std::move(connection)));
          },
          std::move(events.on_lost), std::move(events.on_refused)};
}

}  // namespace rpcrdma::fabric
