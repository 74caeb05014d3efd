#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "admin/control/protocol.hpp"
#include "admin/control/socket_location.hpp"

namespace rpcrdma::control {

/// Sends one command to all of the endpoints at once, and returns their results in the same order.
/// It blocks for at most `patience` in all, however many are frozen.
///
/// An error's code is `timed_out` if the process is there and silent, and `unreachable` if it is
/// gone. Its message calls the process "it", for the caller to name.
std::vector<Result<Json>> ask(std::span<const Endpoint> endpoints, std::string_view command,
                              Duration patience);

/// The same, for a daemon's exports. It blocks for at most kExportsPatience.
Result<Json> ask(const Endpoint& daemon, const ExportsQuery& query);

/// The same, for a page of a log.
Result<Json> ask(const Endpoint& endpoint, LogsQuery query, Duration patience);

}  // namespace rpcrdma::control
