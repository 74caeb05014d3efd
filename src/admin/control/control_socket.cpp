#include "admin/control/control_socket.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include "admin/control/protocol.hpp"
#include "admin/control/request_listener.hpp"
#include "admin/control/socket_location.hpp"
#include "support/errors.hpp"
#include "support/printable.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::control {
namespace {

constexpr auto kConnectionTimeout = std::chrono::seconds(2);

using Responder = decltype(RequestListener::Config::respond);

UniqueFd unix_socket() {
  return UniqueFd(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

Error socket_error(int number, const std::string& path) {
  return errno_error(number, fmt::format("cannot open the control socket {}", printable(path)));
}

/// Removes the socket of a process that has died, and nothing else.
Result<void> clear_if_stale(const std::string& path) {
  const Result<sockaddr_un> address = unix_address(path);
  if (!address) {
    return address.error();
  }
  struct stat found{};
  if (::lstat(path.c_str(), &found) != 0) {
    return {};
  }
  if (!S_ISSOCK(found.st_mode)) {
    return Error{
        ErrorCode::invalid_argument, EEXIST,
        fmt::format("{} exists and is not a socket; give --control another path", printable(path))};
  }
  const UniqueFd probe = unix_socket();
  if (::connect(probe.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) == 0 ||
      errno == EAGAIN) {
    return Error{ErrorCode::system, EADDRINUSE,
                 fmt::format("another process holds the control socket {}; stop it, or give "
                             "--control another path",
                             printable(path))};
  }
  if (errno != ECONNREFUSED || ::unlink(path.c_str()) != 0) {
    return socket_error(errno, path);
  }
  return {};
}

class UnixControlSocket final : public ControlSocket {
 public:
  ~UnixControlSocket() override {
    // A newer process may have bound the same path, so unlink only our own inode. The open socket
    // pins that inode, so its number cannot have been reused.
    struct stat found{};
    if (!path_.empty() && ::lstat(path_.c_str(), &found) == 0 && found.st_dev == file_.st_dev &&
        found.st_ino == file_.st_ino) {
      ::unlink(path_.c_str());
    }
  }

  Result<void> listen(EventLoop& loop, const std::string& path, Responder respond) {
    const Result<sockaddr_un> address = unix_address(path);
    if (!address) {
      return address.error();
    }
    UniqueFd socket = unix_socket();
    if (!socket ||
        ::bind(socket.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0 ||
        ::listen(socket.get(), RequestListener::kBacklog) != 0 ||
        ::lstat(path.c_str(), &file_) != 0) {
      return socket_error(errno, path);
    }
    path_ = path;
    // Privilege comes from SO_PEERCRED and not from the mode. If this call fails, fewer users can
    // ask for status, which is harmless.
    ::fchmodat(AT_FDCWD, path.c_str(), 0666, AT_SYMLINK_NOFOLLOW);
    const auto privilege_of = [owner = ::geteuid()](int connection) {
      const std::optional<uid_t> user = peer_user(connection);
      return user == 0U || user == owner ? Privilege::full : Privilege::status_only;
    };
    auto requests = RequestListener::open(loop, std::move(socket),
                                          {.request_end = "\n",
                                           .max_request_size = kMaxRequestSize,
                                           .io_timeout = kConnectionTimeout,
                                           .answer_timeout = kExportsTimeout,
                                           .privilege_of = privilege_of,
                                           .respond = std::move(respond)});
    if (!requests) {
      return requests.error();
    }
    requests_ = std::move(*requests);
    return {};
  }

 private:
  std::string path_;  ///< Empty until the socket is bound.
  struct stat file_{};
  std::unique_ptr<RequestListener> requests_;
};

Result<std::unique_ptr<ControlSocket>> open_at(EventLoop& loop, const std::string& path,
                                               Responder respond) {
  auto listener = std::make_unique<UnixControlSocket>();
  if (const Result<void> listening = listener->listen(loop, path, std::move(respond)); !listening) {
    return listening.error();
  }
  return std::unique_ptr<ControlSocket>(std::move(listener));
}

Result<std::unique_ptr<ControlSocket>> open_for_mount(EventLoop& loop, const MountEntry& mount,
                                                      const Result<std::string>& path,
                                                      MountControls controls) {
  if (!path) {
    return path.error();
  }
  // The path holds a device number or process id that is now ours, so an existing socket is stale
  // even if its process has yet to exit.
  ::unlink(path->c_str());
  return open_at(loop, *path,
                 [mount, held = std::move(controls)](std::string_view request, Privilege privilege,
                                                     const OnReply& reply) {
                   reply(answer(mount, held, request, privilege));
                 });
}

}  // namespace

Result<std::unique_ptr<ControlSocket>> open_daemon_socket(EventLoop& loop, const std::string& path,
                                                          DaemonControls controls) {
  const Result<std::string> chosen = path.empty() ? prepare_daemon_path(::geteuid()) : path;
  if (!chosen) {
    return chosen.error();
  }
  if (const Result<void> cleared = clear_if_stale(*chosen); !cleared) {
    return cleared.error();
  }
  return open_at(
      loop, *chosen,
      [held = std::move(controls)](std::string_view request, Privilege privilege, OnReply reply) {
        answer(held, request, privilege, std::move(reply));
      });
}

Result<std::unique_ptr<ControlSocket>> open_mount_socket(EventLoop& loop, const MountEntry& mount,
                                                         MountControls controls) {
  return open_for_mount(loop, mount, prepare_mount_path(mount), std::move(controls));
}

Result<std::unique_ptr<ControlSocket>> open_draining_socket(EventLoop& loop, const MountEntry& was,
                                                            MountControls controls) {
  return open_for_mount(loop, was, prepare_draining_path(was.owner), std::move(controls));
}

void remove_stale_sockets(const MountEntry& mount) {
  const std::string own = locate_mount_socket(mount).path;
  for (const SocketLocation& location : find_mount_sockets(mount.owner)) {
    if (location.path == own || is_draining_socket(location)) {
      (void)clear_if_stale(location.path);
    }
  }
}

}  // namespace rpcrdma::control
