#pragma once

namespace rpcrdma::control {

/// Sets the environment variables that libibverbs reads when it starts, unless the user has set
/// them. Call it first in main(), before any thread or verb.
void prepare_verbs_environment() noexcept;

}  // namespace rpcrdma::control
