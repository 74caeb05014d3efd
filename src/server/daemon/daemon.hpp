#pragma once

#include "settings.hpp"
#include "storage/exports.hpp"

namespace rpcrdma::rpcrdmad {

/// Serves until SIGTERM or SIGINT. An error means that it never began to.
Result<void> serve(const Settings& settings, const storage::ParsedExports& exports);

}  // namespace rpcrdma::rpcrdmad
