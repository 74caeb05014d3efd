#pragma once

// What the mount must know of POSIX permissions, although the kernel and the server enforce them.

#include <vector>

#include "client/inode/inode.hpp"
#include "rpcrdma/call.hpp"

namespace rpcrdma::mount {

/// What the mode bits alone give a user other than root.
client::Rights rights_by_mode(const client::Attributes& file, const Credentials& user);

/// Whether the user's supplementary groups could make a difference to what the server does with
/// the file. The kernel must have checked the request too, in case of an ACL that we have not seen.
bool groups_may_matter(const client::Inode& inode, uid_t user);

/// FUSE does not identify a process outside our PID namespace, so we cannot read its groups. But
/// the kernel has already checked the request against them. This gives the groups by which the
/// check may have passed, leaving out any that would take a right away.
std::vector<std::uint32_t> groups_that_add_rights(const client::Inode& inode);

/// Whether fs.protected_symlinks, _fifos or _regular applies to this file and user: the directory
/// is sticky and writable by all, and the file belongs neither to the user nor to the directory's
/// owner.
bool is_untrusted_in_sticky_directory(const client::Attributes& directory,
                                      const client::Attributes& file, uid_t user);

/// Whether that sysctl is on for this type of file.
bool is_protected(mode_t type);

}  // namespace rpcrdma::mount
