#pragma once

#include "client/rpc/remote_export.hpp"

namespace rpcrdma::client::v3 {

/// Given a RemoteExport whose RPC client is connected, fills in its root and its protocol.
Async<Result<void>> mount(const RpcEnvironment& network, const ConnectSettings& settings,
                          RemoteExport& remote);

}  // namespace rpcrdma::client::v3
