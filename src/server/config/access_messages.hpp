#pragma once

#include <vector>

#include "server/config/settings.hpp"
#include "server/exports/table/exports.hpp"

namespace rpcrdma::rpcrdmad {

/// What the settings give away that the exports do not show. An admin should hear it at each start.
std::vector<LogRecord> access_notices(const Settings& settings,
                                      const storage::ExportTable& exports);

/// Logs those, and the warnings.
void log_notices(const Settings& settings, const storage::ParsedExports& exports, Logger& log);

}  // namespace rpcrdma::rpcrdmad
