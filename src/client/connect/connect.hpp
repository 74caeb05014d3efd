#pragma once

// This directory turns a mount's settings into a RemoteExport, by choosing a transport and an NFS
// version. It keeps no state afterwards. Everything runs on the mount's event loop, and may call
// client/rpc, client/v3 and client/v4.

#include <cerrno>

#include "client/rpc/remote_export.hpp"

namespace rpcrdma::client {

/// The number of an `unreachable` error from connect_export() when the server's name gave no
/// address.
inline constexpr int kUnresolvedName = ENXIO;

/// Connects, negotiates an NFS version and finds the export's root. Each step is tried once, with a
/// timeout. An error is one line that gives the cause and the remedy.
Async<Result<RemoteExport>> connect_export(const RpcEnvironment& network,
                                           const ConnectSettings& settings);
Async<Result<RemoteExport>> connect_export(EventLoop& loop, const ConnectSettings& settings);

/// The export that a predecessor had connected to, from the settings' journal. It waits for
/// nothing, so it works while the server is away. FileSystem::take_over() must follow.
RemoteExport inherit_export(const RpcEnvironment& network, const ConnectSettings& settings);

}  // namespace rpcrdma::client
