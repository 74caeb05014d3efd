#pragma once

#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#include <optional>
#include <string>
#include <vector>

#include "admin/control/mount_table.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma::control {

/// The path of a control socket, and the user whose process must be listening there.
struct SocketLocation {
  std::string path;
  std::optional<uid_t> owner;  ///< Root is trusted too. None means that any user is trusted.
};

// Root's sockets are under /run. Another user's are under /run/user/UID, or under /tmp when there
// is no such directory. No environment variable is read, so that root can work out any user's
// paths.

/// The path to listen on. Its directory is created if need be, and refused if another user could
/// write to it.
Result<std::string> prepare_daemon_path(uid_t user);
Result<std::string> prepare_mount_path(const MountEntry& mount);
Result<std::string> prepare_draining_path(uid_t user);

/// The daemon at this user's default socket or else at root's, if either socket exists.
std::optional<SocketLocation> locate_daemon_socket(uid_t user);
SocketLocation locate_mount_socket(const MountEntry& mount);
/// The mount sockets of root and of this user, whether or not their mounts are still in the mount
/// table. A killed process leaves a socket that nobody listens on.
std::vector<SocketLocation> find_mount_sockets(uid_t user);
bool is_draining_socket(const SocketLocation& location);

/// The file beside a mount's socket, on which its worker and its keeper hold a lock.
std::string result_path_beside(const std::string& socket);
bool is_locked_by_a_mount(int result_file);

/// Whether a mount that does not answer at `location` is only between two workers. Only root and
/// the mount's owner can tell.
bool has_a_keeper(const SocketLocation& location);

Result<sockaddr_un> unix_address(const std::string& path);

/// The user at the other end of a connected Unix socket, from SO_PEERCRED.
std::optional<uid_t> peer_user(int socket);

}  // namespace rpcrdma::control
