#pragma once

// This directory owns rpcrdmad's life as a process: listeners, signals, reloads, the handover
// across a restart, and systemd. It runs on the main thread, which is the event loop's, and hands
// reloads to workers. It may call the rest of src/server, and the control socket, log and probe of
// src/admin.

#include "server/config/settings.hpp"
#include "server/exports/table/exports.hpp"

namespace rpcrdma::rpcrdmad {

/// Blocks SIGHUP, so that a reload that is requested during the start waits and does not end the
/// server. Call it before any thread is started.
void defer_reload_signal();

/// Serves until SIGTERM or SIGINT. An error means that the server could not start.
Result<void> serve(const Settings& settings, const storage::ParsedExports& exports);

}  // namespace rpcrdma::rpcrdmad
