#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "rpcrdma/result.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// What the kernel is told when the file system is mounted.
struct Attachment {
  std::string source;
  std::string mount_point;
  unsigned long flags = 0;           ///< Those of mount(2).
  std::vector<std::string> options;  ///< Those of mount.fuse3(8) that the kernel itself reads.
};

/// Mounts a file system of type `fuse.rpcrdma`, and returns its /dev/fuse. A user who may not call
/// mount(2) goes through fusermount3.
Result<UniqueFd> attach_mount(const Attachment& attachment);

/// Unmounts lazily, in the same two ways. Close the device first, or this may wait for a reply.
void detach_mount(const std::string& mount_point);

/// The value of fusermount3's `-o`.
std::string fusermount_options(const Attachment& attachment);

}  // namespace rpcrdma::mount
