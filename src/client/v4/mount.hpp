#pragma once

#include <memory>

#include "client/rpc/remote_export.hpp"

namespace rpcrdma::client::v4 {

struct Mounted {
  std::unique_ptr<Protocol> protocol;  ///< Await its destroy_server_state() before destroying it.
  LookupResult root;
  NfsVersion version = NfsVersion::v4_2;
  bool numeric_owners = true;  ///< Otherwise all files but root's seem to be nobody's.

  bool takes_side_programs = false;

  /// Run it once this version has been chosen. New connections then join the session.
  Task take_over_connections;
};

/// Mounts with the newest minor version that both the settings and the server have. Call it at most
/// once for an RPC client. After a failure, the client can still be used for version 3.
Async<Result<Mounted>> mount(const RpcEnvironment& network, const ConnectSettings& settings,
                             AsyncRpcClient& rpc_client);

/// The protocol of a successor, given what its predecessor's offered. It makes no call.
std::unique_ptr<Protocol> inherit_protocol(const RpcEnvironment& network,
                                           const ConnectSettings& settings,
                                           const RemoteExport& remote, Limits limits,
                                           Features features);

}  // namespace rpcrdma::client::v4
