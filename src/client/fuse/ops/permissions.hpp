#pragma once

// What the mount must know of POSIX permissions, although the kernel and the server judge them.

#include <vector>

#include "client/inode/inode.hpp"
#include "rpcrdma/call.hpp"

namespace rpcrdma::mount {

/// What the mode bits alone give a user other than root.
client::Rights rights_by_mode(const client::Attributes& file, const Credentials& user);

/// FUSE names no process that is outside our PID namespace, so its groups cannot be read. But the
/// kernel has judged the request by them. These are the groups by which it may have let it pass,
/// and none of them takes a right away.
std::vector<std::uint32_t> groups_that_add_rights(const client::Inode& inode);

/// Whether fs.protected_symlinks, _fifos or _regular is about this file and user: the directory is
/// sticky and open to all, and the file is neither the user's nor that of the directory's owner.
bool is_untrusted_in_sticky_directory(const client::Attributes& directory,
                                      const client::Attributes& file, uid_t user);

/// Whether that setting is on for this type of file.
bool is_protected(mode_t type);

}  // namespace rpcrdma::mount
