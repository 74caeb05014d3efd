#pragma once

#include "client/rpc/remote_export.hpp"

namespace rpcrdma::client {

/// Fills in the root, the protocol and the version of an attachment whose channel is connected,
/// with the first of the settings' versions in which the server gives the export.
Async<Result<void>> negotiate(const Network& network, const ConnectSettings& settings,
                              RemoteExport& remote);

}  // namespace rpcrdma::client
