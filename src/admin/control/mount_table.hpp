#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "rpcrdma/result.hpp"

namespace rpcrdma::control {

/// One of our mounts, as the kernel's table has it. Reading the table never waits for a mount.
struct MountEntry {
  std::string mount_point;
  std::string source;  ///< `HOST:/EXPORT`
  std::string device;  ///< `0:53`. Unique on the machine, and the same through binds and moves.
  uid_t owner = 0;     ///< Who mounted it. Only root can mount under another user's id.

  bool operator==(const MountEntry&) const = default;
};

/// The `fuse.rpcrdma` lines of text in the form of /proc/self/mountinfo, in its order.
std::vector<MountEntry> parse_mount_table(std::string_view text);
Result<std::vector<MountEntry>> read_mount_table();

/// The topmost mount at `path`, which may be relative or lead through symbolic links. Nothing at or
/// below a mount point in `mounts` is looked at, since any of them may be dead.
Result<MountEntry> find_mount(const std::vector<MountEntry>& mounts, const std::string& path);

}  // namespace rpcrdma::control
