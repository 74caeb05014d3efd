#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "admin/control/json.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma::control {

/// `READ`, `GETACL` or `MOUNT_MNT`. One that has no name is `PROGRAM.VERSION.PROCEDURE`.
std::string operation_name(const ProcedureStatus& procedure);

/// The `operations` of a status.
Json describe_operations(std::span<const ProcedureStatus> procedures);

/// The time that `fraction` of the calls in a LatencyHistogram's buckets stayed within, taking the
/// calls of one bucket to be evenly spread. There must be a call.
std::chrono::duration<double> latency_quantile(std::span<const std::uint64_t> buckets,
                                               double fraction);

}  // namespace rpcrdma::control
