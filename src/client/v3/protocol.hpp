#pragma once

// This directory implements client/protocol for NFSv3, with MOUNT and NFSACL. It keeps no state
// about files. Everything runs on the mount's event loop, and reaches the server through
// client/rpc.

#include <memory>

#include "client/protocol/protocol.hpp"
#include "client/rpc/async_rpc_client.hpp"

namespace rpcrdma::client::v3 {

/// NFS version 3 over `rpc_client`, which must outlive the result. A call that times out fails with
/// `timeout_error`.
std::unique_ptr<Protocol> make_protocol(AsyncRpcClient& rpc_client, Limits limits,
                                        int timeout_error, std::shared_ptr<Logger> logger);

}  // namespace rpcrdma::client::v3
