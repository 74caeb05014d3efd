// src/client/helper is mount.rpcrdma as a process: the helper that mount(8) and umount(8) run, and
// the daemon that stays behind to serve one mount. It runs on the main thread, which in the daemon
// is also the event loop's. It may call the rest of src/client, src/admin for the log and the
// control socket, libmount and libsystemd.
#pragma once

#include "client/options/command_line.hpp"

namespace rpcrdma::mount {

/// Mounts, remounts or unmounts, and returns the exit code. A mount forks unless it has the option
/// `foreground`, so this function then returns in both processes. Start no thread before it.
int run_helper(CommandLine& command);

}  // namespace rpcrdma::mount
