#pragma once

#include <string>

#include "admin/control/protocol.hpp"

namespace rpcrdma::ctl {

/// The facts of `status --json`, as lines for a terminal.
std::string status_text(const control::Json& status);

}  // namespace rpcrdma::ctl
