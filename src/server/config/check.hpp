#pragma once

#include <string>

#include "server/config/settings.hpp"
#include "server/exports/table/exports.hpp"

namespace rpcrdma::rpcrdmad {

/// Opens every export as a start would, and returns the report of --check: an exports file, with
/// the settings and the risks as comments. The real state directory is not touched, so a server may
/// be running.
Result<std::string> check(const Settings& settings, const storage::ExportTable& exports);

}  // namespace rpcrdma::rpcrdmad
