#pragma once

#include "admin/control/control_socket.hpp"

namespace rpcrdma::ctl {

/// Adds rates and percentiles to each operation of a survey. They are over the time since the
/// `earlier` survey or, for a process that is not in it, since the process started.
void add_rates(control::Json& status, const control::Json& earlier);

}  // namespace rpcrdma::ctl
