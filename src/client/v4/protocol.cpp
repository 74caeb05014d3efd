#include "client/v4/protocol.hpp"

#include <algorithm>

namespace rpcrdma::client::v4 {

V4Protocol::V4Protocol(AsyncRpcClient& rpc_client, std::unique_ptr<ClientState> client_state,
                       const ServerTraits& traits)
    : rpc_client_(rpc_client), client_state_(std::move(client_state)), traits_(traits) {}

Features V4Protocol::features() const {
  const bool newest = session_.minor_version() >= 2;
  return {.checked_open = true,
          .umask = newest && traits_.supported.has(wire::Attribute::mode_umask),
          .locks = true,
          .seek = newest,
          .space_changes = newest,
          .copy = newest,
          .xattrs = newest && traits_.supported.has(wire::Attribute::xattr_support)};
}

TimePoint V4Protocol::last_heard() const {
  return std::max(session_.last_heard(), side_calls_.last_heard());
}

void V4Protocol::shut_down() {
  session_.stop();
  rpc_client_.close();
}

}  // namespace rpcrdma::client::v4
