#pragma once

#include <memory>

#include "client/options/command_line.hpp"
#include "rpcrdma/log.hpp"

namespace rpcrdma::mount {

/// The log that the mount's options ask for.
Result<std::shared_ptr<Logger>> open_mount_log(const CommandLine& command);

}  // namespace rpcrdma::mount
