#include "lib/fabric/socket/socket_stream.hpp"

#include <linux/sockios.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "lib/fabric/faults.hpp"

namespace rpcrdma::fabric {
namespace {

constexpr std::uint64_t kWritesBeforePolling = 8;

/// Some tens of microseconds. A loop that other work keeps awake would otherwise poll for ever.
constexpr int kMaxEmptyPolls = 64;

template <auto Query>
Address query_address(int socket) {
  sockaddr_storage storage{};
  socklen_t length = sizeof storage;
  auto& address = reinterpret_cast<sockaddr&>(storage);
  return Query(socket, &address, &length) == 0 ? Address::from_sockaddr(address).value_or(Address())
                                               : Address();
}

int take_error(int socket) {
  int number = 0;
  socklen_t size = sizeof number;
  return ::getsockopt(socket, SOL_SOCKET, SO_ERROR, &number, &size) == 0 ? number : errno;
}

msghdr message_of(std::span<const iovec> pieces) {
  return {.msg_iov = const_cast<iovec*>(pieces.data()),
          .msg_iovlen = std::min<std::size_t>(pieces.size(), IOV_MAX)};
}

// With one piece, the plain calls spare the kernel two copies from user memory.
ssize_t receive_into(int socket, std::span<const iovec> pieces) {
  if (pieces.size() == 1) {
    return ::recv(socket, pieces.front().iov_base, pieces.front().iov_len, 0);
  }
  msghdr message = message_of(pieces);
  return ::recvmsg(socket, &message, 0);
}

ssize_t send_from(int socket, std::span<const iovec> pieces) {
  if (pieces.size() == 1) {
    return ::send(socket, pieces.front().iov_base, pieces.front().iov_len, MSG_NOSIGNAL);
  }
  const msghdr message = message_of(pieces);
  return ::sendmsg(socket, &message, MSG_NOSIGNAL);
}

bool has_room(const msghdr& message) {
  return std::ranges::any_of(std::span(message.msg_iov, message.msg_iovlen),
                             [](const iovec& piece) { return piece.iov_len > 0; });
}

}  // namespace

Address local_address(int socket) { return query_address<::getsockname>(socket); }

Result<std::unique_ptr<Stream>, Fault> SocketStream::adopt(EventLoop& loop,
                                                           std::shared_ptr<SocketGroup> group,
                                                           UniqueFd socket, State state,
                                                           const Address& peer,
                                                           const PathOptions& options) {
  std::unique_ptr<SocketStream> stream(
      new SocketStream(loop, std::move(group), std::move(socket), state, peer, options));
  auto watch = loop.watch(stream->socket_.get(), {.writable = state == State::connecting},
                          [self = stream.get()](Readiness ready) { self->on_ready(ready); });
  if (!watch) {
    return local_fault(watch.error().number, "watch a socket");
  }
  stream->watch_ = *std::move(watch);
  return std::unique_ptr<Stream>(std::move(stream));
}

SocketStream::SocketStream(EventLoop& loop, std::shared_ptr<SocketGroup> group, UniqueFd socket,
                           State state, const Address& peer, const PathOptions& options)
    : loop_(loop),
      group_(std::move(group)),
      socket_(std::move(socket)),
      state_(state),
      local_(local_address(socket_.get())),
      peer_(peer),
      options_(options),
      monitor_(loop, options.silence_timeout,
               [this](Duration silence) { fail(silent_for(silence)); }) {
  reset_on_close(socket_.get());
  if (state_ == State::open) {
    monitor_.start(socket_.get());
  }
}

std::unique_ptr<DetachedConnection> SocketStream::detach() {
  auto detached = std::make_unique<DetachedSocket>();
  detached->peer = peer_;
  detached->options = options_;
  watch_ = {};
  detached->socket = std::move(socket_);
  close(CloseMode::abort);
  return detached;
}

void SocketStream::want(bool readable, bool writable) {
  const Readiness wanted{.readable = readable, .writable = writable};
  if (std::exchange(wanted_, wanted) != wanted && state_ == State::open) {
    watch_.set_interest(wanted_);
  }
}

Result<std::size_t, Fault> SocketStream::read(std::span<const iovec> into) {
  if (state_ != State::open) {
    return result_of(state_ == State::connecting ? EAGAIN : ENOTCONN);
  }
  const ssize_t count = receive_into(socket_.get(), into);
  if (count < 0) {
    return result_of(errno);
  }
  if (count == 0 && has_room(message_of(into))) {
    return record_fault(closed_by_peer());
  }
  has_read_ = true;
  unlink();
  return static_cast<std::size_t>(count);
}

Result<std::size_t, Fault> SocketStream::write(std::span<const iovec> from) {
  if (state_ != State::open) {
    return result_of(state_ == State::connecting ? EAGAIN : ENOTCONN);
  }
  const ssize_t count = send_from(socket_.get(), from);
  if (count < 0) {
    return result_of(errno);
  }
  monitor_.note_write();
  expect_answer();
  bytes_written_ += static_cast<std::size_t>(count);
  return static_cast<std::size_t>(count);
}

/// A large socket buffer takes nothing more until a third of it is free, so writes alone would hide
/// a slow reader's progress for many seconds.
std::uint64_t SocketStream::bytes_taken() const {
  int unacknowledged = 0;
  ::ioctl(socket_.get(), SIOCOUTQ, &unacknowledged);
  return bytes_written_ - std::min(bytes_written_, static_cast<std::uint64_t>(unacknowledged));
}

void SocketStream::close(CloseMode mode) {
  const bool was_open = std::exchange(state_, State::ended) == State::open;
  monitor_.stop();
  unlink();
  watch_ = {};
  if (was_open && mode == CloseMode::orderly) {
    group_->closer.close(std::move(socket_));
  } else if (socket_) {
    abort_socket(std::move(socket_));
  }
}

void SocketStream::on_ready(Readiness ready) {
  if (state_ == State::connecting) {
    finish_connecting();
    return;
  }
  // Data that arrived before the break is still delivered, and the read after it reports the cause.
  if (ready.broken && (!ready.readable || first_fault_)) {
    const int number = take_error(socket_.get());
    fail(result_of(number != 0 ? number : EPIPE).error());
    return;
  }
  if (ready.readable) {
    observer_->on_readable();
  }
  if (ready.writable && state_ == State::open && wanted_.writable) {
    observer_->on_writable();
  }
}

void SocketStream::expect_answer() {
  if (std::exchange(group_->last_writer, socket_.get()) != socket_.get()) {
    group_->writes_in_row = 0;
  }
  if (++group_->writes_in_row >= kWritesBeforePolling) {
    empty_polls_ = 0;
    start_polling(loop_);
  }
}

bool SocketStream::poll() {
  // The loop looks at descriptors less often while it has a poller, and only they tell of room.
  if (group_->last_writer != socket_.get() || !wanted_.readable || wanted_.writable) {
    unlink();
    return false;
  }
  has_read_ = false;
  observer_->on_readable();
  if (has_read_) {
    return true;
  }
  if (++empty_polls_ == kMaxEmptyPolls) {
    unlink();
    group_->writes_in_row = 0;
  } else if (empty_polls_ > 1) {
    ::sched_yield();  // A peer on this machine may be waiting for this very processor.
  }
  return false;
}

/// The socket stays watched while it is polled, so nothing can be missed.
bool SocketStream::arm() {
  group_->writes_in_row = 0;
  return true;
}

void SocketStream::finish_connecting() {
  if (const int number = take_error(socket_.get()); number != 0) {
    fail(path_fault(number));
    return;
  }
  // With nothing listening on a local port, TCP can pick that very port and connect to itself.
  if (local_ == query_address<::getpeername>(socket_.get())) {
    fail(path_fault(ECONNREFUSED));
    return;
  }
  state_ = State::open;
  monitor_.start(socket_.get());
  watch_.set_interest(wanted_);
  observer_->on_connected();
}

Result<std::size_t, Fault> SocketStream::result_of(int number) {
  if (number == EAGAIN || number == EINTR) {
    return std::size_t{0};
  }
  // When keepalive gives up, the kernel names the last routing error that it saw, if any.
  const Fault fault = path_fault(number);
  const bool gave_up = fault.reason == Reason::timeout || fault.reason == Reason::no_route;
  return record_fault(gave_up ? silent_for(monitor_.keepalive_timeout()) : fault);
}

const Fault& SocketStream::record_fault(Fault fault) {
  if (!first_fault_) {
    first_fault_ = std::move(fault);
  }
  return *first_fault_;
}

void SocketStream::fail(Fault fault) {
  close(CloseMode::abort);
  observer_->on_failed(record_fault(std::move(fault)));
}

}  // namespace rpcrdma::fabric
