#pragma once

#include "client/helper/daemonizer.hpp"
#include "client/options/command_line.hpp"

namespace rpcrdma::mount {

/// The main function of the process that serves one mount: connects, mounts, serves until the
/// unmount, and writes out queued data. The mount point must be a resolved path. Returns the exit
/// code.
int serve_mount(CommandLine& command, Daemonizer& daemonizer);

}  // namespace rpcrdma::mount
