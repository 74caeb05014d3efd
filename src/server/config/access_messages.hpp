#pragma once

#include <vector>

#include "server/config/settings.hpp"
#include "server/exports/table/exports.hpp"

namespace rpcrdma::rpcrdmad {

/// Log records about access that the settings grant or deny and the exports file does not show.
/// They are logged at each start and reload.
std::vector<LogRecord> access_messages(const Settings& settings,
                                       const storage::ExportTable& exports);

/// Logs the warnings from parsing the exports, and then access_messages().
void log_access_messages(const Settings& settings, const storage::ParsedExports& exports,
                         Logger& log);

}  // namespace rpcrdma::rpcrdmad
