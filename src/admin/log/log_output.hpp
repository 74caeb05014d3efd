// src/admin/log takes a program's log records to a file, a terminal or the journal, limits repeats,
// and keeps a history for rpcrdmactl. Any thread may log; one background thread does the output. It
// may call src/support, spdlog and libsystemd.
#pragma once

#include <memory>

#include "admin/log/log_settings.hpp"
#include "rpcrdma/log.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma::control {

/// Opens a logger whose write() never waits for the output. A background thread writes each record
/// at once, so open the logger after any fork. When the output cannot keep up, records are dropped,
/// and a `log_dropped` record says how many; records about outages are the last to be dropped.
/// Repeats are limited. A log file that is renamed or removed is reopened by name, with no signal.
///
/// Releasing the last reference writes what is queued, and waits at most two seconds for that.
Result<std::shared_ptr<Logger>> open_log(const LogSettings& settings);

/// Sends every record to both loggers. If either is null, returns the other.
std::shared_ptr<Logger> tee(std::shared_ptr<Logger> first, std::shared_ptr<Logger> second);

}  // namespace rpcrdma::control
