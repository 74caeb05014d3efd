#pragma once

#include "admin/doctor/finding.hpp"
#include "admin/doctor/host_facts.hpp"
#include "admin/doctor/sync_client.hpp"

// Checks that a server can be reached, and tells apart the faults that have the same symptom.
namespace rpcrdma::diagnosis {

/// Like find_route(), but abandons the name lookup after `timeout` or at an interruption.
Result<Route, Finding> find_route_within(Driver& runner, const Url& url, Duration timeout);

Finding check_connect(Session& client);

/// Makes one NFSv3 NULL call.
Finding check_rpc(Session& client);

/// Why an NFSv3 call got no results from a server that had accepted the connection.
Finding explain_call(Session& client, const Error& error);

}  // namespace rpcrdma::diagnosis
