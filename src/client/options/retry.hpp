#pragma once

#include <chrono>
#include <optional>

#include "client/options/options.hpp"

namespace rpcrdma::mount {

/// `retry=`, or its default in nfs(5).
std::chrono::minutes retry_limit(const RetrySettings& settings);

/// How long to wait before trying again, when client::connect_export() has failed with `error` and
/// the first try began `elapsed` ago. None if time is up, or if waiting cannot mend the cause.
std::optional<Duration> retry_pause(const RetrySettings& settings, const Error& error,
                                    Duration elapsed);

}  // namespace rpcrdma::mount
