#include "admin/control/request_listener.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

namespace rpcrdma::control {
namespace {

constexpr auto kAcceptRetryDelay = std::chrono::milliseconds(100);

}  // namespace

Result<std::unique_ptr<RequestListener>> RequestListener::open(EventLoop& loop, UniqueFd listener,
                                                               Config config) {
  std::unique_ptr<RequestListener> self(
      new RequestListener(loop, std::move(listener), std::move(config)));
  auto watch = loop.watch(self->listener_.get(), {.readable = true},
                          [owner = self.get()](Readiness) { owner->accept_connection(); });
  if (!watch) {
    return watch.error();
  }
  self->watch_ = std::move(*watch);
  return self;
}

void RequestListener::accept_connection() {
  UniqueFd socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!socket) {
    // When descriptors have run out, the listener stays readable and would spin the loop.
    watch_.set_interest({});
    accept_retry_.start(kAcceptRetryDelay, [this] { watch_.set_interest({.readable = true}); });
    return;
  }
  const Privilege privilege = config_.privilege_of(socket.get());
  if (!make_room(privilege)) {
    return;
  }
  const std::uint64_t key = ++accepted_;
  auto watch = loop_.watch(socket.get(), {.readable = true}, [this, key](Readiness) {
    if (!handle_io(connections_.at(key))) {
      connections_.erase(key);
    }
  });
  if (watch) {
    AcceptedConnection& connection =
        connections_.try_emplace(key, loop_, std::move(socket), privilege).first->second;
    connection.watch = std::move(*watch);
    start_timeout(connection, config_.io_timeout);
  }
}

/// At the limit, closes the oldest connection that has not sent a whole request, so that idle
/// connections cannot lock everyone else out. Returns false if there is no such connection.
bool RequestListener::make_room(Privilege privilege) {
  const auto same_privilege = [privilege](const auto& entry) {
    return entry.second.privilege == privilege;
  };
  if (std::ranges::count_if(connections_, same_privilege) < kMaxConnections) {
    return true;
  }
  const auto idle = std::ranges::find_if(connections_, [&](const auto& entry) {
    return same_privilege(entry) && !entry.second.reply_target;
  });
  if (idle == connections_.end()) {
    return false;
  }
  connections_.erase(idle);
  return true;
}

void RequestListener::dispatch(AcceptedConnection& connection, std::string_view request) {
  connection.reply_target = std::make_shared<AcceptedConnection*>(&connection);
  connection.watch.set_interest({});
  config_.respond(request, connection.privilege,
                  [target = std::weak_ptr(connection.reply_target)](std::string reply) {
                    if (const auto present = target.lock()) {
                      (*present)->reply = std::move(reply);
                      (*present)->watch.set_interest({.writable = true});
                    }
                  });
  if (connection.reply.empty()) {
    start_timeout(connection, config_.answer_timeout + config_.io_timeout);
  }
}

/// The loop itself may have used up the time, for example on a large reply to another connection.
/// So when the timer fires, I/O is tried once more, and the connection is closed only if it has
/// made no progress at all.
void RequestListener::start_timeout(AcceptedConnection& connection, Duration time) {
  connection.deadline.start(time, [this, &connection, before = connection.progress()] {
    if (!handle_io(connection) || connection.progress() == before) {
      std::erase_if(connections_, [&](const auto& entry) { return &entry.second == &connection; });
    } else if (!connection.deadline.armed()) {
      start_timeout(connection, config_.io_timeout);
    }
  });
}

bool RequestListener::handle_io(AcceptedConnection& connection) {
  if (!connection.reply_target) {
    std::array<char, 4096> bytes{};
    const std::size_t room =
        std::min(bytes.size(), config_.max_request_size - connection.request.size());
    const ssize_t count = ::recv(connection.socket.get(), bytes.data(), room, 0);
    if (count <= 0) {
      return count < 0 && errno == EAGAIN;
    }
    connection.request.append(bytes.data(), static_cast<std::size_t>(count));
    const std::size_t end = connection.request.find(config_.request_end);
    if (end != std::string::npos || connection.request.size() == config_.max_request_size) {
      dispatch(connection, std::string_view(connection.request).substr(0, end));
    }
    return true;
  }
  if (connection.reply.empty()) {
    return false;  // The peer hung up while it waited for the reply.
  }
  const std::string_view rest = std::string_view(connection.reply).substr(connection.sent);
  const ssize_t count = ::send(connection.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
  if (count < 0) {
    return errno == EAGAIN;
  }
  connection.sent += static_cast<std::size_t>(count);
  return connection.sent < connection.reply.size();
}

}  // namespace rpcrdma::control
