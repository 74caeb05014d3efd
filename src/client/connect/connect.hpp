#pragma once

#include <cerrno>

#include "client/rpc/attachment.hpp"

namespace rpcrdma::client {

/// The number of an `unreachable` error from attach() when the server's name gave no address.
inline constexpr int kUnresolvedName = ENXIO;

/// Tries each step once, under a deadline. The error is one line with cause and remedy.
Async<Result<Attachment>> attach(const Network& network, const ConnectSettings& settings);
Async<Result<Attachment>> attach(EventLoop& loop, const ConnectSettings& settings);

}  // namespace rpcrdma::client
