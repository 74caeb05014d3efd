#pragma once

#include "client/helper/daemonizer.hpp"
#include "client/keeper/namespaces.hpp"
#include "client/options/command_line.hpp"

namespace rpcrdma::mount {

/// Makes this process the keeper of a new mount, and starts its worker. The mount point must be a
/// resolved path in the target namespace, which the caller is in. Returns the exit code, in each of
/// the processes.
int serve_mount(CommandLine& command, Daemonizer& daemonizer, Namespaces namespaces);

/// The same for a process that a live mount has started, whose arguments begin with kHandoverFlag.
int take_over_mount(std::span<const std::string_view> arguments);

}  // namespace rpcrdma::mount
