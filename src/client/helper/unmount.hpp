#pragma once

#include <string>

#include "client/options/command_line.hpp"

namespace rpcrdma::mount {

/// umount(8)'s helper. The kernel unmounts FUSE without waiting for its process, so this waits
/// until that has written what was queued. Returns the exit code, a failure if data was lost.
int unmount(const CommandLine& command);

/// Takes away those of our mounts at this resolved path that have lost their process.
void clear_dead_mounts(const std::string& mount_point);

}  // namespace rpcrdma::mount
