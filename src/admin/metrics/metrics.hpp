// src/admin/metrics turns a status into Prometheus metrics, serves them over HTTP, and names RPC
// procedures for both. It runs on the program's event loop. It may call admin/control, and src/nfs
// for the names.
#pragma once

#include <string>

#include "admin/control/json.hpp"

namespace rpcrdma::control {

/// Prometheus's text format, from the `daemon` (or null) and the `mounts` of `status --json`.
/// docs/reference/metrics.md lists the names, which users rely on.
std::string render_metrics(const Json& daemon, const Json& mounts);

}  // namespace rpcrdma::control
