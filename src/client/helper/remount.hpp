#pragma once

#include "client/options/command_line.hpp"

namespace rpcrdma::mount {

/// Changes the kernel's flags of a running mount. If any other setting would change, the whole
/// remount is refused. Returns the exit code.
int remount(const CommandLine& command);

}  // namespace rpcrdma::mount
