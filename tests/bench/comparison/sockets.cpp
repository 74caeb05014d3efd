#include "sockets.hpp"

#include <netinet/tcp.h>
#include <sched.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <thread>

#include "load.hpp"

namespace rpcrdma::comparison {
namespace {

int open_socket() {
  const int on = 1;
  const int socket = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (socket < 0 || ::setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) != 0) {
    die("cannot open a socket");
  }
  return socket;
}

}  // namespace

sockaddr_in loopback_address(const std::string& port) {
  return {.sin_family = AF_INET,
          .sin_port = htons(static_cast<std::uint16_t>(std::stoul(port))),
          .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

int listen_on(const std::string& port) {
  const int socket = open_socket();
  const sockaddr_in address = loopback_address(port);
  if (::bind(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(socket, SOMAXCONN) != 0) {
    die("cannot listen on port " + port);
  }
  return socket;
}

int connect_to(const std::string& port) {
  const int socket = open_socket();
  const sockaddr_in address = loopback_address(port);
  if (::connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    die("cannot connect to port " + port);
  }
  return socket;
}

void serve_connections(const std::string& port, const std::function<void(int)>& serve) {
  const int listener = listen_on(port);
  say_ready();
  while (true) {
    const int socket = ::accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    if (socket < 0) {
      die("cannot accept a connection");
    }
    std::thread([&serve, socket] {
      serve(socket);
      ::close(socket);
    }).detach();
  }
}

std::size_t receive_some(int socket, std::span<std::byte> room, Waiting waiting) {
  while (true) {
    const ssize_t count =
        ::recv(socket, room.data(), room.size(), waiting == Waiting::poll ? MSG_DONTWAIT : 0);
    if (count >= 0 || errno != EAGAIN) {
      return count > 0 ? static_cast<std::size_t>(count) : 0;
    }
    ::sched_yield();  // The peer may be waiting for this very processor.
  }
}

bool receive_all(int socket, std::span<std::byte> room, Waiting waiting) {
  while (!room.empty()) {
    const std::size_t count = receive_some(socket, room, waiting);
    if (count == 0) {
      return false;
    }
    room = room.subspan(count);
  }
  return true;
}

bool send_all(int socket, std::span<const iovec> pieces) {
  // A blocking socket takes everything, or has failed.
  const msghdr message{.msg_iov = const_cast<iovec*>(pieces.data()), .msg_iovlen = pieces.size()};
  return ::sendmsg(socket, &message, MSG_NOSIGNAL) >= 0;
}

bool send_all(int socket, std::span<std::byte> bytes) {
  const iovec piece{bytes.data(), bytes.size()};
  return send_all(socket, std::span(&piece, 1));
}

}  // namespace rpcrdma::comparison
