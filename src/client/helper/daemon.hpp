#pragma once

#include "client/helper/daemonizer.hpp"
#include "client/options/command_line.hpp"

namespace rpcrdma::mount {

/// Lives the life of the process that serves one mount, from first contact to last write. The mount
/// point must be resolved. Returns the exit code.
int serve_mount(CommandLine& command, Launch& launch);

}  // namespace rpcrdma::mount
