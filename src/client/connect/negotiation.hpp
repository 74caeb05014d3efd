#pragma once

#include "client/rpc/remote_export.hpp"

namespace rpcrdma::client {

/// Given a RemoteExport whose RPC client is connected, fills in its root, protocol and version. It
/// uses the first of the settings' versions in which the server offers the export.
Async<Result<void>> negotiate(const RpcEnvironment& network, const ConnectSettings& settings,
                              RemoteExport& remote);

}  // namespace rpcrdma::client
