#pragma once

#include "rpcrdma/call.hpp"

namespace rpcrdma::control {

/// This process's effective ids and supplementary groups, for AUTH_SYS.
Credentials own_credentials();

}  // namespace rpcrdma::control
