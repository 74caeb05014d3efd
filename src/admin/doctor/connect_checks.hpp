#pragma once

#include "admin/doctor/finding.hpp"
#include "admin/doctor/host_facts.hpp"
#include "admin/doctor/sync_client.hpp"

// Whether a server can be reached, and if not, which of the faults that look alike it is.
namespace rpcrdma::diagnosis {

/// find_route(), whose name lookup is given up after `patience` or at an interruption.
Result<Route, NoRoute> find_route_within(Driver& driver, const Url& url, Duration patience);

Finding check_connect(Session& session);

/// Makes one NFSv3 NULL call.
Finding check_rpc(Session& session);

/// Why an NFSv3 call got no results from a server that had accepted the connection.
Finding explain_call(Session& session, const Error& error);

}  // namespace rpcrdma::diagnosis
