#pragma once

#include <memory>

#include "admin/log/log_settings.hpp"
#include "rpcrdma/log.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma::control {

/// A logger whose write() never waits for the output. A thread of its own writes each record at
/// once, so open it after any fork. When the output cannot keep up, records are dropped, those
/// that open or end an outage last, and a `log_dropped` record says how many. Repeats are
/// limited. A file that is renamed or removed is opened again by its name, with no signal.
///
/// Releasing the last reference writes what is queued, and waits at most two seconds for that.
Result<std::shared_ptr<Logger>> open_log(const LogSettings& settings);

/// Gives every record to both. If one is null, this is the other.
std::shared_ptr<Logger> tee(std::shared_ptr<Logger> first, std::shared_ptr<Logger> second);

}  // namespace rpcrdma::control
