#pragma once

#include "client/options/command_line.hpp"

namespace rpcrdma::mount {

/// Changes the kernel's flags of a running mount. A change to anything else is refused whole.
/// Returns the exit code.
int remount(const CommandLine& command);

}  // namespace rpcrdma::mount
