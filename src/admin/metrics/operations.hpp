#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "admin/control/json.hpp"
#include "rpcrdma/status.hpp"

namespace rpcrdma::control {

/// `READ`, `GETACL` or `MOUNT_MNT`. A procedure with no name is `PROGRAM.VERSION.PROCEDURE`.
std::string operation_name(const ProcedureStatus& procedure);

/// The `operations` of a status.
Json describe_operations(std::span<const ProcedureStatus> procedures);

/// The latency that `fraction` of the calls in a LatencyHistogram's buckets did not exceed,
/// interpolated linearly within a bucket. The histogram must not be empty.
std::chrono::duration<double> latency_quantile(std::span<const std::uint64_t> buckets,
                                               double fraction);

}  // namespace rpcrdma::control
