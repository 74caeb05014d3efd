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

/// Where a control socket is, and who must be behind it.
struct Endpoint {
  std::string path;
  std::optional<uid_t> owner;  ///< Root is believed too. None means that anyone is.
};

// Root's sockets are under /run. Another user's are under /run/user/UID, or under /tmp when there
// is no such directory. The environment has no say, so that root can work out any user's paths.

/// Where to listen. The directory is made if need be, and refused if another user could change it.
Result<std::string> prepare_daemon_path(uid_t user);
Result<std::string> prepare_mount_path(const MountEntry& mount);
Result<std::string> prepare_draining_path(uid_t user);

/// The daemon at this user's default socket or else at root's, if either socket exists.
std::optional<Endpoint> find_daemon_endpoint(uid_t user);
Endpoint find_mount_endpoint(const MountEntry& mount);
/// Those of root and of this user, whether or not their mounts are still in the mount table. A
/// killed process leaves one that nobody listens on.
std::vector<Endpoint> find_mount_sockets(uid_t user);

Result<sockaddr_un> unix_address(const std::string& path);

/// The user at the other end of a connected Unix socket, as the kernel vouches.
std::optional<uid_t> peer_user(int socket);

}  // namespace rpcrdma::control
