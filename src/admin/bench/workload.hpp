#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "admin/bench/latencies.hpp"
#include "admin/doctor/transfer_target.hpp"

namespace rpcrdma::diagnosis {

struct Workload {
  std::optional<Direction> direction;  ///< None means NFSv3 NULL calls.
  std::size_t size = 0;
  std::size_t depth = 1;  ///< The calls that are kept waiting. The server's credits may send fewer.

  bool operator==(const Workload&) const = default;
};

struct Measurement {
  Duration elapsed{};  ///< From the first call to the last reply.
  Latencies latencies;
  std::uint64_t reconnects = 0;
};

using OnProgress = Function<void(const Measurement& so_far)>;

/// Makes calls for `duration`, after a tenth as long to warm up, and checks each reply. It fails at
/// the first bad one, or when none comes for the session's patience. NULL calls need no partner.
Result<Measurement> measure(Session& session, Partner* partner, const Workload& workload,
                            Duration duration, const OnProgress& on_progress);

}  // namespace rpcrdma::diagnosis
