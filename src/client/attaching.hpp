#pragma once

#include <cstdint>

#include "client/connect.hpp"
#include "nfs/status.hpp"

/// What attaching an export takes in any NFS version.
namespace rpcrdma::client {

inline constexpr Duration kStepDeadline = std::chrono::seconds(10);

/// The server's refusal of the export, in words. Its code is `denied`.
Error export_error(const ConnectSettings& settings, nfs::Status status);

/// The smaller of ours and the server's, in which 0 means no limit.
Limits agree_limits(const ConnectSettings& settings, const Limits& server);

}  // namespace rpcrdma::client
