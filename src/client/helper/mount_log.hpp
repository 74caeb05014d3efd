#pragma once

#include <memory>

#include "client/options/command_line.hpp"
#include "rpcrdma/log.hpp"

namespace rpcrdma::mount {

/// The log that the mount's options ask for. A mount that `is_live` is worth more than its log
/// file, so it does not wait for the file to open, and goes on without it.
Result<std::shared_ptr<Logger>> open_mount_log(const CommandLine& command, bool is_live);

}  // namespace rpcrdma::mount
