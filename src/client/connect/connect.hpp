#pragma once

#include <cerrno>

#include "client/rpc/remote_export.hpp"

namespace rpcrdma::client {

/// The number of an `unreachable` error from connect_export() when the server's name gave no
/// address.
inline constexpr int kUnresolvedName = ENXIO;

/// Tries each step once, under a deadline. The error is one line with cause and remedy.
Async<Result<RemoteExport>> connect_export(const Network& network, const ConnectSettings& settings);
Async<Result<RemoteExport>> connect_export(EventLoop& loop, const ConnectSettings& settings);

}  // namespace rpcrdma::client
