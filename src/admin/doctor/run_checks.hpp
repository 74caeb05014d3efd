// src/admin/doctor finds out why a server cannot be used, by checking one layer after another:
// device, route, connection, RPC, export and transfers. It runs on the caller's thread, which it
// blocks; only a name lookup runs in the background. It may call the library's public interface,
// src/nfs, admin/probe, admin/process, libibverbs and librdmacm.
#pragma once

#include <optional>
#include <string_view>

#include "admin/doctor/finding.hpp"
#include "admin/doctor/sync_client.hpp"
#include "admin/doctor/verb_notices.hpp"

namespace rpcrdma::diagnosis {

/// Called as each check ends. `check` is a string literal, and a stable name from
/// docs/reference/rpcrdmactl.md.
using OnFinding = Function<void(std::string_view check, const Finding& finding)>;

/// Passes on the notices that a check caused, as the check `verbs`, and then its finding. False if
/// the check failed or was interrupted.
bool report_check(const LoopRunner& runner, VerbNotices& notices, const OnFinding& on_finding,
                  std::string_view check, Finding finding);

/// Checks this machine and then the way to the server, from the bottom up, until a check fails.
/// With no server it checks that this machine is ready for `rdma`.
void run_checks(LoopRunner& runner, const std::optional<Url>& server,
                const SyncClientOptions& options, const OnFinding& on_finding);

}  // namespace rpcrdma::diagnosis
