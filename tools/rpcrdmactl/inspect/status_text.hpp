#pragma once

#include <string>

#include "control/protocol.hpp"

namespace rpcrdma::ctl {

// Each takes one part of `status --json`, and gives the same facts as lines for a terminal.
std::string daemon_text(const control::Json& daemon);
std::string mount_text(const control::Json& mount);

}  // namespace rpcrdma::ctl
