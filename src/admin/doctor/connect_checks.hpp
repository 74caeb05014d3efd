#pragma once

#include "admin/doctor/finding.hpp"
#include "admin/doctor/host_facts.hpp"
#include "admin/doctor/sync_client.hpp"

// Checks that a server can be reached, and tells apart the faults that have the same symptom.
namespace rpcrdma::diagnosis {

/// Like find_route(), but abandons the name lookup after `timeout` or at an interruption.
Result<HostRoute, Finding> find_route_within(LoopRunner& runner, const Url& url, Duration timeout);

Finding check_connect(SyncClient& client);

/// Makes one NFSv3 NULL call.
Finding check_rpc(SyncClient& client);

/// Long enough for a client to probe its path a few times.
inline constexpr Duration kIdleTime = std::chrono::seconds(3);

/// Leaves the connection unused, so that only the probes below RPC cross it, and fails if it drops.
Finding check_idle(SyncClient& client, Duration time);

/// Why an NFSv3 call got no results from a server that had accepted the connection.
Finding explain_call(SyncClient& client, const Error& error);

}  // namespace rpcrdma::diagnosis
