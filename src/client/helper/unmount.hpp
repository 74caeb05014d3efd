#pragma once

#include <string>

#include "client/options/command_line.hpp"

namespace rpcrdma::mount {

/// umount(8)'s helper. The kernel unmounts FUSE without waiting for the mount's process, so this
/// waits until that process has written its queued data. Returns the exit code, which is a failure
/// if data was lost.
int unmount(const CommandLine& command);

/// Unmounts those of our mounts at this resolved path whose process has died.
void clear_dead_mounts(const std::string& mount_point);

}  // namespace rpcrdma::mount
