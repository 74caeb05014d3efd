#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "admin/control/protocol.hpp"
#include "admin/control/socket_location.hpp"

namespace rpcrdma::control {

/// Sends one command to all of the sockets at once, and returns the results in the same order.
/// Blocks for at most `timeout` in total, however many processes are frozen.
///
/// An error's code is `timed_out` if the process exists but does not answer, and `unreachable` if
/// it is gone. The message calls the process "it", so the caller must put a name in front.
///
/// An error's code is `timed_out` if the process is there and silent, and `unreachable` if it is
/// gone. Its message calls the process "it", for the caller to name.
std::vector<Result<Json>> ask(std::span<const SocketLocation> locations, std::string_view command,
                              Duration timeout);

/// Asks the daemon about its exports. Blocks for at most kExportsTimeout.
Result<Json> ask(const SocketLocation& daemon, const ExportsQuery& query);

/// Asks for one page of a process's log history.
Result<Json> ask(const SocketLocation& location, LogsQuery query, Duration timeout);

}  // namespace rpcrdma::control
