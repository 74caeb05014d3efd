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

constexpr auto kVisitDeadline = std::chrono::seconds(2);

using Responder = decltype(Reception::Rules::respond);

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

class Listener final : public ControlSocket {
 public:
  ~Listener() override {
    // A successor may have taken the name. The open socket pins our inode, so none can share it.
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
        ::listen(socket.get(), Reception::kBacklog) != 0 || ::lstat(path.c_str(), &file_) != 0) {
      return socket_error(errno, path);
    }
    path_ = path;
    // Rights come from the caller's credentials. If this fails, fewer users can look: no harm.
    ::fchmodat(AT_FDCWD, path.c_str(), 0666, AT_SYMLINK_NOFOLLOW);
    const auto rights_of = [owner = ::geteuid()](int visitor) {
      const std::optional<uid_t> user = peer_user(visitor);
      return user == 0U || user == owner ? Rights::change : Rights::look;
    };
    auto reception = Reception::open(loop, std::move(socket),
                                     {.request_end = "\n",
                                      .max_request_size = kMaxRequestSize,
                                      .patience = kVisitDeadline,
                                      .answer_patience = kExportsPatience,
                                      .rights_of = rights_of,
                                      .respond = std::move(respond)});
    if (!reception) {
      return reception.error();
    }
    reception_ = std::move(*reception);
    return {};
  }

 private:
  std::string path_;  ///< Empty until the file is ours.
  struct stat file_{};
  std::unique_ptr<Reception> reception_;
};

Result<std::unique_ptr<ControlSocket>> open_at(EventLoop& loop, const std::string& path,
                                               Responder respond) {
  auto listener = std::make_unique<Listener>();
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
  // The number in its name is ours now, even if an earlier holder is still on its way out.
  ::unlink(path->c_str());
  return open_at(loop, *path,
                 [mount, held = std::move(controls)](std::string_view request, Rights rights,
                                                     const OnReply& reply) {
                   reply(answer(mount, held, request, rights));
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
      [held = std::move(controls)](std::string_view request, Rights rights, OnReply reply) {
        answer(held, request, rights, std::move(reply));
      });
}

Result<std::unique_ptr<ControlSocket>> open_mount_socket(EventLoop& loop,
                                                         const std::string& mount_point,
                                                         MountControls controls) {
  const Result<std::vector<MountEntry>> mounts = read_mount_table();
  if (!mounts) {
    return mounts.error();
  }
  const Result<MountEntry> mount = find_mount(*mounts, mount_point);
  if (!mount) {
    return mount.error();
  }
  return open_for_mount(loop, *mount, prepare_mount_path(*mount), std::move(controls));
}

Result<std::unique_ptr<ControlSocket>> open_draining_socket(EventLoop& loop, const MountEntry& was,
                                                            MountControls controls) {
  return open_for_mount(loop, was, prepare_draining_path(was.owner), std::move(controls));
}

}  // namespace rpcrdma::control
