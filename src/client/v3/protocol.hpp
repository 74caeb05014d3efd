#pragma once

#include <memory>

#include "client/protocol/protocol.hpp"
#include "client/rpc/async_rpc_client.hpp"

namespace rpcrdma::client::v3 {

/// NFS version 3 on a channel, which must outlive it. A call that times out fails with
/// `timeout_error`.
std::unique_ptr<Protocol> make_protocol(AsyncRpcClient& rpc_client, Limits limits,
                                        int timeout_error, std::shared_ptr<Logger> logger);

}  // namespace rpcrdma::client::v3
