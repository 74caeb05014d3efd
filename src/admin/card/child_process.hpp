#pragma once

#include <string_view>

#include "rpcrdma/function.hpp"
#include "rpcrdma/result.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::diagnosis {

/// Takes one line, which has no newline.
using LineSink = Function<void(std::string_view line)>;

/// Runs `work` in a child process, and passes the lines that it sends to `on_line` in this one. A
/// verb can crash, or block where no signal ends it, and a thread would take this process along.
///
/// A child that sends nothing for `timeout` is killed and not waited for, and the error is
/// `timed_out`. Any other error means that it died or could not start. Call this while the process
/// has one thread and has opened no device.
Result<void> run_in_child(const Function<void(const LineSink& send)>& work, Duration timeout,
                          const LineSink& on_line);

}  // namespace rpcrdma::diagnosis
