// src/lib/fabric/socket implements Network and Stream on the kernel's TCP sockets, on the loop's
// thread. This file opens them: outgoing ones and listeners.

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/eventfd.h>

#include <cerrno>

#include "lib/fabric/faults.hpp"
#include "lib/fabric/providers.hpp"
#include "lib/fabric/reserved_ports.hpp"
#include "lib/fabric/socket/options.hpp"
#include "lib/fabric/socket/socket_stream.hpp"

namespace rpcrdma::fabric {
namespace {

constexpr int kAcceptsPerTurn = 32;
constexpr Duration kAcceptPause = std::chrono::milliseconds(100);

constexpr std::string_view kLikelyPortHolders =
    "the kernel's NFS server (nfsd), a listener on a siw device, or another rpcrdmad";

/// Calls bind or connect, and returns 0 or an errno value.
template <auto Call>
int call_with(int socket, const Address& address) {
  sockaddr_storage storage{};
  const socklen_t length = address.to_sockaddr(storage);
  return Call(socket, reinterpret_cast<const sockaddr*>(&storage), length) == 0 ? 0 : errno;
}

/// Accepted sockets inherit these options from their listener.
Result<UniqueFd, Fault> open_socket(AddressFamily family, const PathOptions& options) {
  const bool ipv6 = family == AddressFamily::ipv6;
  UniqueFd socket(
      ::socket(ipv6 ? AF_INET6 : AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!socket) {
    return errno == EAFNOSUPPORT
               ? Fault{Reason::no_address, EAFNOSUPPORT, "IPv6 is turned off on this machine"}
               : local_fault(errno, "open a socket");
  }
  if (!set_option(socket.get(), IPPROTO_TCP, TCP_NODELAY, 1) ||
      (ipv6 && !set_option(socket.get(), IPPROTO_IPV6, IPV6_V6ONLY, 1))) {
    return local_fault(errno, "set up a socket");
  }
  if (options.traffic_class &&
      !set_option(socket.get(), ipv6 ? IPPROTO_IPV6 : IPPROTO_IP, ipv6 ? IPV6_TCLASS : IP_TOS,
                  int{*options.traffic_class})) {
    return local_fault(errno, "set the traffic class");
  }
  return socket;
}

Result<UniqueFd, Fault> connect_from_any_port(const Address& peer, const PathOptions& options) {
  auto socket = open_socket(peer.family(), options);
  if (!socket) {
    return socket;
  }
  const int number = call_with<::connect>(socket->get(), peer);
  if (number != 0 && number != EINPROGRESS) {
    return path_fault(number);
  }
  return socket;
}

Result<UniqueFd, Fault> connect_from_reserved_port(const Address& peer,
                                                   const PathOptions& options) {
  for (const Address& source : reserved_sources(peer)) {
    auto socket = open_socket(peer.family(), options);
    if (!socket) {
      return socket;
    }
    // The ports are few, so share each among peers, and with connections in TIME_WAIT.
    set_option(socket->get(), SOL_SOCKET, SO_REUSEADDR, 1);
    int number = call_with<::bind>(socket->get(), source);
    if (number == EACCES || number == EPERM) {
      return connect_from_any_port(peer, options);
    }
    if (number == 0) {
      number = call_with<::connect>(socket->get(), peer);
    }
    if (number == 0 || number == EINPROGRESS) {
      return socket;
    }
    if (number != EADDRINUSE && number != EADDRNOTAVAIL) {
      return path_fault(number);
    }
  }
  // Any other port would connect, and a secure export would then deny every call.
  return Fault{Reason::local_error, EADDRINUSE,
               "no source port below 1024 is free, or this machine has no address to connect from"};
}

class SocketListener final : public Listener {
 public:
  SocketListener(EventLoop& loop, std::shared_ptr<SocketGroup> group, UniqueFd socket,
                 const PathOptions& options, ListenerEvents<Stream> events)
      : loop_(loop),
        group_(std::move(group)),
        socket_(std::move(socket)),
        address_(local_address(socket_.get())),
        options_(options),
        events_(std::move(events)),
        pause_(loop) {}

  Result<void, Fault> start() {
    auto watch = loop_.watch(socket_.get(), {.readable = true}, [this](Readiness) { accept(); });
    if (!watch) {
      return local_fault(watch.error().number, "watch a socket");
    }
    watch_ = *std::move(watch);
    keep_spare();
    return {};
  }

  Address address() const override { return address_; }

 private:
  struct Accepted {
    UniqueFd socket;
    int error = 0;
    Address peer;
  };

  Accepted take_next() {
    sockaddr_storage storage{};
    socklen_t length = sizeof storage;
    auto& peer = reinterpret_cast<sockaddr&>(storage);
    UniqueFd socket(::accept4(socket_.get(), &peer, &length, SOCK_NONBLOCK | SOCK_CLOEXEC));
    const int error = socket ? 0 : errno;
    return {std::move(socket), error, Address::from_sockaddr(peer).value_or(Address())};
  }

  void keep_spare() {
    if (!spare_) {
      spare_.reset(::eventfd(0, EFD_CLOEXEC));
    }
  }

  void accept() {
    int error = 0;
    for (int turn = 0; turn < kAcceptsPerTurn && error == 0; ++turn) {
      keep_spare();
      Accepted next = take_next();
      error = next.error;
      if (error == EMFILE || error == ENFILE) {
        error = refuse_next(error);
      } else if (error == 0) {
        hand_over(std::move(next));
      }
    }
    if (error != 0) {
      on_accept_error(error);
    }
  }

  void hand_over(Accepted next) {
    auto stream = SocketStream::adopt(loop_, group_, std::move(next.socket),
                                      SocketStream::State::open, next.peer, options_);
    if (stream) {
      events_.on_connection(*std::move(stream));
    } else if (events_.on_refused) {
      events_.on_refused(next.peer, stream.error());
    }
  }

  /// With no descriptor free, accepts the next connection on the spare one and resets it. Returns
  /// 0, or the errno value of an accept that failed even so.
  int refuse_next(int cause) {
    spare_.reset();
    Accepted next = take_next();
    if (next.error == 0) {
      abort_socket(std::move(next.socket));
    }
    keep_spare();
    if (next.error == 0 && events_.on_refused) {
      events_.on_refused(next.peer, local_fault(cause, "accept it"));
    }
    return next.error;
  }

  void on_accept_error(int number) {
    if (number == EINVAL) {  // It no longer listens, as after `ss --kill`.
      watch_ = {};
      socket_.reset();
      events_.on_lost(local_fault(number, "accept connections"));
    } else if (number != EAGAIN && number != ECONNABORTED && number != EINTR) {
      // Short of descriptors or memory. The connection stays queued, so the socket stays ready.
      watch_.set_interest({});
      pause_.start(kAcceptPause, [this] { watch_.set_interest({.readable = true}); });
    }
  }

  EventLoop& loop_;
  std::shared_ptr<SocketGroup> group_;
  UniqueFd socket_;
  UniqueFd spare_;  ///< Given up for a moment, to refuse a peer when no descriptor is free.
  Address address_;
  PathOptions options_;
  ListenerEvents<Stream> events_;
  EventLoop::Watch watch_;
  Timer pause_;
};

class SocketNetwork final : public Network {
 public:
  explicit SocketNetwork(EventLoop& loop)
      : loop_(loop), group_(std::make_shared<SocketGroup>(loop)) {}

  Result<std::unique_ptr<Stream>, Fault> connect(const Address& peer,
                                                 const PathOptions& options) override {
    auto socket = options.reserved_port ? connect_from_reserved_port(peer, options)
                                        : connect_from_any_port(peer, options);
    if (!socket) {
      return socket.error();
    }
    return SocketStream::adopt(loop_, group_, *std::move(socket), SocketStream::State::connecting,
                               peer, options);
  }

  Result<std::unique_ptr<Listener>, Fault> listen(const Address& local, const PathOptions& options,
                                                  ListenerEvents<Stream> events) override {
    auto socket = open_socket(local.family(), options);
    if (!socket) {
      return socket.error();
    }
    set_option(socket->get(), SOL_SOCKET, SO_REUSEADDR, 1);
    if (const int number = call_with<::bind>(socket->get(), local); number != 0) {
      return listen_fault(number, local, kLikelyPortHolders);
    }
    if (::listen(socket->get(), SOMAXCONN) != 0) {
      return listen_fault(errno, local, kLikelyPortHolders);
    }
    auto listener = std::make_unique<SocketListener>(loop_, group_, *std::move(socket), options,
                                                     std::move(events));
    if (auto started = listener->start(); !started) {
      return started.error();
    }
    return std::unique_ptr<Listener>(std::move(listener));
  }

  Result<std::unique_ptr<Stream>, Fault> adopt(DetachedConnection& connection) override {
    auto& detached = static_cast<DetachedSocket&>(connection);
    return SocketStream::adopt(loop_, group_, std::move(detached.socket), SocketStream::State::open,
                               detached.peer, detached.options);
  }

 private:
  EventLoop& loop_;
  std::shared_ptr<SocketGroup> group_;
};

}  // namespace

std::unique_ptr<Network> make_socket_network(EventLoop& loop) {
  return std::make_unique<SocketNetwork>(loop);
}

}  // namespace rpcrdma::fabric
