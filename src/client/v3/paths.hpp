#pragma once

#include "client/rpc/remote_export.hpp"

namespace rpcrdma::client::v3 {

/// A server grants access by source address, and this machine may have another address on each
/// path. So a path is used only once the server has given it the same rights to the export's root
/// as the first path. The library checks the server's identity.
void vet_paths(const ConnectSettings& settings, const RemoteExport& remote);

}  // namespace rpcrdma::client::v3
