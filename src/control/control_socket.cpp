#include "control/control_socket.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <map>

#include "control/endpoint.hpp"
#include "control/protocol.hpp"
#include "support/errors.hpp"
#include "support/printable.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::control {
namespace {

/// For each kind of rights, so that other users cannot crowd out root.
constexpr std::ptrdiff_t kMaxVisitors = 16;
constexpr int kBacklog = 64;
constexpr auto kVisitDeadline = std::chrono::seconds(2);
constexpr auto kAcceptRetryDelay = std::chrono::milliseconds(100);

using Responder = Function<void(std::string_view request, Rights rights, OnReply reply)>;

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
  Listener(EventLoop& loop, Responder respond)
      : loop_(loop), respond_(std::move(respond)), accept_retry_(loop) {}

  ~Listener() override {
    // A successor may have taken the name. The open socket pins our inode, so none can share it.
    struct stat found{};
    if (!path_.empty() && ::lstat(path_.c_str(), &found) == 0 && found.st_dev == file_.st_dev &&
        found.st_ino == file_.st_ino) {
      ::unlink(path_.c_str());
    }
  }

  Result<void> listen(const std::string& path) {
    const Result<sockaddr_un> address = unix_address(path);
    if (!address) {
      return address.error();
    }
    socket_ = unix_socket();
    if (!socket_ ||
        ::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&*address), sizeof *address) != 0 ||
        ::listen(socket_.get(), kBacklog) != 0 || ::lstat(path.c_str(), &file_) != 0) {
      return socket_error(errno, path);
    }
    path_ = path;
    // Rights come from the caller's credentials. If this fails, fewer users can look: no harm.
    ::fchmodat(AT_FDCWD, path.c_str(), 0666, AT_SYMLINK_NOFOLLOW);
    auto watch = loop_.watch(socket_.get(), {.readable = true}, [this](Readiness) { admit(); });
    if (!watch) {
      return watch.error();
    }
    watch_ = std::move(*watch);
    return {};
  }

 private:
  struct Visitor {
    Visitor(EventLoop& loop, UniqueFd accepted, Rights granted)
        : socket(std::move(accepted)), rights(granted), deadline(loop) {}

    UniqueFd socket;
    Rights rights;
    EventLoop::Watch watch;
    Timer deadline;
    std::string request;
    std::shared_ptr<Visitor*> asked;  ///< Set once the request is whole. A late reply watches it.
    std::string reply;
    std::size_t sent = 0;
  };

  void admit() {
    UniqueFd socket(::accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) {
      // With no descriptor to spare the listener stays readable, and would spin the loop.
      watch_.set_interest({});
      accept_retry_.start(kAcceptRetryDelay, [this] { watch_.set_interest({.readable = true}); });
      return;
    }
    const std::optional<uid_t> user = peer_user(socket.get());
    const Rights rights = user == 0U || user == owner_ ? Rights::change : Rights::look;
    const auto same_rights = [rights](const auto& entry) { return entry.second.rights == rights; };
    if (std::ranges::count_if(visitors_, same_rights) >= kMaxVisitors) {
      return;
    }
    const int key = socket.get();
    auto watch = loop_.watch(key, {.readable = true}, [this, key](Readiness) {
      if (!attend(visitors_.at(key))) {
        visitors_.erase(key);
      }
    });
    if (watch) {
      Visitor& visitor = visitors_.try_emplace(key, loop_, std::move(socket), rights).first->second;
      visitor.watch = std::move(*watch);
      visitor.deadline.start(kVisitDeadline, [this, key] { visitors_.erase(key); });
    }
  }

  void pass_on(Visitor& visitor, std::string_view request) {
    visitor.asked = std::make_shared<Visitor*>(&visitor);
    visitor.watch.set_interest({});
    respond_(request, visitor.rights, [asker = std::weak_ptr(visitor.asked)](std::string reply) {
      if (const auto present = asker.lock()) {
        (*present)->reply = std::move(reply);
        (*present)->watch.set_interest({.writable = true});
      }
    });
    if (visitor.reply.empty()) {
      visitor.deadline.start(kExportsPatience + kVisitDeadline,
                             [this, key = visitor.socket.get()] { visitors_.erase(key); });
    }
  }

  /// Returns false when the visit is over.
  bool attend(Visitor& visitor) {
    if (!visitor.asked) {
      std::array<char, kMaxRequestSize> bytes{};
      const ssize_t count =
          ::recv(visitor.socket.get(), bytes.data(), kMaxRequestSize - visitor.request.size(), 0);
      if (count <= 0) {
        return count < 0 && errno == EAGAIN;
      }
      visitor.request.append(bytes.data(), static_cast<std::size_t>(count));
      const std::size_t end = visitor.request.find('\n');
      if (end == std::string::npos && visitor.request.size() < kMaxRequestSize) {
        return true;
      }
      pass_on(visitor, std::string_view(visitor.request).substr(0, end));
      return true;
    }
    if (visitor.reply.empty()) {
      return false;  // It hung up while it waited.
    }
    const std::string_view rest = std::string_view(visitor.reply).substr(visitor.sent);
    const ssize_t count = ::send(visitor.socket.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (count < 0) {
      return errno == EAGAIN;
    }
    visitor.sent += static_cast<std::size_t>(count);
    return visitor.sent < visitor.reply.size();
  }

  EventLoop& loop_;
  Responder respond_;
  uid_t owner_ = ::geteuid();
  std::string path_;  ///< Empty until the file is ours.
  struct stat file_{};
  UniqueFd socket_;
  EventLoop::Watch watch_;
  Timer accept_retry_;
  std::map<int, Visitor> visitors_;  ///< By descriptor.
};

Result<std::unique_ptr<ControlSocket>> open_at(EventLoop& loop, const std::string& path,
                                               Responder respond) {
  auto listener = std::make_unique<Listener>(loop, std::move(respond));
  if (const Result<void> listening = listener->listen(path); !listening) {
    return listening.error();
  }
  return std::unique_ptr<ControlSocket>(std::move(listener));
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
  const Result<std::string> path = prepare_mount_path(*mount);
  if (!path) {
    return path.error();
  }
  // The device number is ours now, even if the process of an earlier mount is still on its way out.
  ::unlink(path->c_str());
  return open_at(
      loop, *path,
      [held = std::move(controls)](std::string_view request, Rights rights, const OnReply& reply) {
        reply(answer(held, request, rights));
      });
}

}  // namespace rpcrdma::control
