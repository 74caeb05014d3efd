#pragma once

#include <optional>
#include <string_view>

#include "admin/doctor/finding.hpp"
#include "admin/doctor/sync_client.hpp"

namespace rpcrdma::diagnosis {

/// Hears of each check as it ends. `check` is a literal, and a stable name from
/// docs/reference/rpcrdmactl.md.
using OnFinding = Function<void(std::string_view check, const Finding& finding)>;

/// Checks this machine and then the way to the server, from the bottom up, until a check fails.
/// With no server it checks that this machine is ready for `rdma`.
void examine(Driver& driver, const std::optional<Url>& server, const SessionOptions& options,
             const OnFinding& on_finding);

}  // namespace rpcrdma::diagnosis
