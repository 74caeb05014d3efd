#include "admin/control/socket_location.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <set>
#include <vector>

#include <fcntl.h>
#include <sys/file.h>
#include "support/errors.hpp"
#include "support/printable.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::control {
namespace {

constexpr std::string_view kDaemonDirectory = "rpcrdma";
constexpr std::string_view kDaemonSocket = "rpcrdmad.sock";
/// Separate from the daemon's directory, which systemd removes when the daemon stops.
constexpr std::string_view kMountDirectory = "rpcrdma-mounts";
constexpr std::string_view kDrainingPrefix = "draining-";

/// The directories that may hold a user's sockets, in order of preference.
std::vector<std::string> directories_for(uid_t user, std::string_view name) {
  if (user == 0) {
    return {fmt::format("/run/{}", name)};
  }
  return {fmt::format("/run/user/{}/{}", user, name), fmt::format("/tmp/{}-{}", name, user)};
}

std::string socket_name(const MountEntry& mount) { return mount.device + ".sock"; }

Result<void> make_directory(const std::string& directory, uid_t user) {
  const mode_t mode = user == 0 ? 0755 : 0700;
  if (::mkdir(directory.c_str(), mode) == 0) {
    ::chmod(directory.c_str(), mode);  // Whatever the umask.
  } else if (const int number = errno; number != EEXIST) {
    return errno_error(number, fmt::format("cannot make {} for the control socket", directory));
  }
  struct stat found{};
  if (::lstat(directory.c_str(), &found) != 0 || !S_ISDIR(found.st_mode) || found.st_uid != user ||
      (found.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return Error{
        ErrorCode::system, EPERM,
        fmt::format("{} is not a directory that only user {} can change, so it cannot hold "
                    "the control socket; remove it",
                    directory, user)};
  }
  return {};
}

Result<std::string> prepare_socket_path(uid_t user, std::string_view directory_name,
                                        std::string_view socket) {
  Error last;
  for (const std::string& directory : directories_for(user, directory_name)) {
    const Result<void> made = make_directory(directory, user);
    if (made) {
      return fmt::format("{}/{}", directory, socket);
    }
    last = made.error();
  }
  return last;
}

std::optional<SocketLocation> find_socket(uid_t user, std::string_view directory_name,
                                          std::string_view socket) {
  for (const std::string& directory : directories_for(user, directory_name)) {
    std::string path = fmt::format("{}/{}", directory, socket);
    if (::access(path.c_str(), F_OK) == 0) {
      return SocketLocation{std::move(path), user};
    }
  }
  return std::nullopt;
}

}  // namespace

Result<std::string> prepare_daemon_path(uid_t user) {
  return prepare_socket_path(user, kDaemonDirectory, kDaemonSocket);
}

Result<std::string> prepare_mount_path(const MountEntry& mount) {
  return prepare_socket_path(mount.owner, kMountDirectory, socket_name(mount));
}

Result<std::string> prepare_draining_path(uid_t user) {
  return prepare_socket_path(user, kMountDirectory,
                             fmt::format("{}{}.sock", kDrainingPrefix, ::getpid()));
}

std::optional<SocketLocation> locate_daemon_socket(uid_t user) {
  std::optional<SocketLocation> own = find_socket(user, kDaemonDirectory, kDaemonSocket);
  return own ? own : find_socket(0, kDaemonDirectory, kDaemonSocket);
}

SocketLocation locate_mount_socket(const MountEntry& mount) {
  const std::string name = socket_name(mount);
  return find_socket(mount.owner, kMountDirectory, name)
      .value_or(SocketLocation{directories_for(mount.owner, kMountDirectory).front() + "/" + name,
                               mount.owner});
}

std::vector<SocketLocation> find_mount_sockets(uid_t user) {
  std::vector<SocketLocation> locations;
  for (const uid_t owner : std::set<uid_t>{0, user}) {
    for (const std::string& directory : directories_for(owner, kMountDirectory)) {
      std::error_code absent;
      for (const auto& entry : std::filesystem::directory_iterator(directory, absent)) {
        if (entry.path().extension() == ".sock") {
          locations.push_back({entry.path(), owner});
        }
      }
    }
  }
  return locations;
}

bool is_draining_socket(const SocketLocation& location) {
  return std::filesystem::path(location.path).filename().string().starts_with(kDrainingPrefix);
}

std::string result_path_beside(const std::string& socket) {
  return std::filesystem::path(socket).replace_extension(".result");
}

bool is_locked_by_a_mount(int result_file) {
  return ::flock(result_file, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

bool has_a_keeper(const SocketLocation& location) {
  const UniqueFd file(::open(result_path_beside(location.path).c_str(),
                             O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  return is_locked_by_a_mount(file.get());
}

Result<sockaddr_un> unix_address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof address.sun_path) {
    return invalid_argument(
        fmt::format("cannot use '{}' as a control socket: give a path of 1 to {} bytes",
                    printable(path), sizeof address.sun_path - 1));
  }
  path.copy(address.sun_path, path.size());
  return address;
}

std::optional<uid_t> peer_user(int socket) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    return std::nullopt;
  }
  return credentials.uid;
}

}  // namespace rpcrdma::control
