#pragma once

// Byte streams, which carry both the `tcp` transport and the `softrdma` fabric.

#include <sys/uio.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "lib/base/fault.hpp"
#include "lib/fabric/connection.hpp"
#include "rpcrdma/address.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma::fabric {

/// Called from the loop, never from inside a Stream method. A callback may call any method of the
/// stream, but must not destroy it.
class StreamObserver {
 public:
  virtual ~StreamObserver() = default;

  /// An outgoing stream is open. Accepted ones are open from the start, and get no such call.
  virtual void on_connected() = 0;

  /// There may turn out to be nothing to read.
  virtual void on_readable() = 0;
  virtual void on_writable() = 0;

  /// The last callback: the connect failed, or the path broke or fell silent.
  virtual void on_failed(Fault fault) = 0;
};

/// A non-blocking TCP connection. Destroying one that is not closed aborts it.
class Stream {
 public:
  virtual ~Stream() = default;

  /// Must be called before control returns to the loop.
  virtual void observe(StreamObserver& observer) = 0;

  /// Level-triggered. At first, neither is wanted.
  virtual void want(bool readable, bool writable) = 0;

  /// The bytes moved; 0 means "not now". The end of the stream is Reason::peer_closed.
  virtual Result<std::size_t, Fault> read(std::span<const iovec> into) = 0;
  virtual Result<std::size_t, Fault> write(std::span<const iovec> from) = 0;

  /// No callback follows. It may be called more than once, and after a failure.
  virtual void close(CloseMode mode) = 0;

  /// Takes an accepted stream off its loop, for Network::adopt. The stream itself is left closed.
  virtual std::unique_ptr<DetachedConnection> detach() = 0;

  /// The bytes written that the peer has acknowledged. 0 if the stream keeps no count.
  virtual std::uint64_t bytes_taken() const { return 0; }

  /// Both stay valid after the stream closes.
  virtual Address local() const = 0;
  virtual Address peer() const = 0;
};

class Network {
 public:
  virtual ~Network() = default;

  /// The connect has no deadline of its own: the caller destroys a stream that takes too long.
  virtual Result<std::unique_ptr<Stream>, Fault> connect(const Address& peer,
                                                         const PathOptions& options) = 0;

  /// An IPv6 listener takes no IPv4 connections.
  virtual Result<std::unique_ptr<Listener>, Fault> listen(const Address& local,
                                                          const PathOptions& options,
                                                          ListenerEvents<Stream> events) = 0;

  /// Takes over a stream that another loop's network has accepted.
  virtual Result<std::unique_ptr<Stream>, Fault> adopt(DetachedConnection& connection) = 0;
};

}  // namespace rpcrdma::fabric
