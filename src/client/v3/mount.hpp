#pragma once

#include "client/rpc/remote_export.hpp"

namespace rpcrdma::client::v3 {

/// Fills in the root and the protocol of an attachment whose channel is connected.
Async<Result<void>> mount(const Network& network, const ConnectSettings& settings,
                          RemoteExport& remote);

}  // namespace rpcrdma::client::v3
