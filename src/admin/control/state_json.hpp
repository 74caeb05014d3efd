#pragma once

#include "admin/control/json.hpp"
#include "admin/control/request_listener.hpp"
#include "support/state_report.hpp"

namespace rpcrdma::control {

/// The `nfs4` object of the daemon's status. Anyone gets the counts. The lists name other users'
/// files, so they need Privilege::full.
Json describe_state(const StateReport& report, Privilege privilege);

}  // namespace rpcrdma::control
