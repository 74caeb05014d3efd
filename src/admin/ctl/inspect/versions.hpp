#pragma once

#include "admin/control/json.hpp"

namespace rpcrdma::ctl {

/// The versions that a report to us begins with: `rpcrdmactl`, `kernel` and `system`.
control::Json versions();

}  // namespace rpcrdma::ctl
