#pragma once

#include "server/config/settings.hpp"
#include "server/exports/table/exports.hpp"

namespace rpcrdma::rpcrdmad {

/// Serves until SIGTERM or SIGINT. An error means that it never began to.
Result<void> serve(const Settings& settings, const storage::ParsedExports& exports);

}  // namespace rpcrdma::rpcrdmad
