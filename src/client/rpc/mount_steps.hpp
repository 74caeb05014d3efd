#pragma once

#include <optional>

#include "client/rpc/remote_export.hpp"
#include "nfs/xdr/status.hpp"

/// The steps of mounting an export that all NFS versions share.
namespace rpcrdma::client {

inline constexpr Duration kStepDeadline = std::chrono::seconds(10);

/// The options of a client that has one path, and is otherwise like `model`.
ClientOptions one_path_like(const ClientOptions& model);

/// The address that the client uses or last tried.
std::optional<Address> peer_of(const AsyncRpcClient& rpc_client);

/// The server's refusal of the export, in words. Its code is `denied`.
Error export_error(const ConnectSettings& settings, nfs::Status status);

/// The smaller of ours and the server's, in which 0 means no limit.
Limits agree_limits(const ConnectSettings& settings, const Limits& server);

}  // namespace rpcrdma::client
