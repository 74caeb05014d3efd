#pragma once

#include "admin/control/control_socket.hpp"

namespace rpcrdma::ctl {

/// Adds rates and percentiles to each operation in the result of collect_status(). They cover the
/// time since the `earlier` result or, for a process that is not in it, since the process started.
void add_rates(control::Json& status, const control::Json& earlier);

}  // namespace rpcrdma::ctl
