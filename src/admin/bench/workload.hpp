// src/admin/bench measures a server's latency and throughput without a mount. It runs on the
// caller's thread, which it blocks, and makes its calls through admin/doctor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "admin/bench/latencies.hpp"
#include "admin/doctor/transfer_target.hpp"

namespace rpcrdma::diagnosis {

struct Workload {
  std::optional<TransferDirection> direction;  ///< None means NFSv3 NULL calls.
  std::size_t size = 0;
  /// Calls kept outstanding. The server's credit grant may let fewer be sent.
  std::size_t depth = 1;

  bool operator==(const Workload&) const = default;
};

struct Measurement {
  Duration elapsed{};  ///< From the first call to the last reply.
  Latencies latencies;
  std::uint64_t reconnects = 0;
};

using OnProgress = Function<void(const Measurement& so_far)>;

/// Makes calls for `duration`, after a warm-up a tenth as long, and checks each reply. Fails at the
/// first bad reply, or when no reply comes within the client's timeout. `target` may be null for
/// NULL calls.
Result<Measurement> measure(SyncClient& client, TransferTarget* target, const Workload& workload,
                            Duration duration, const OnProgress& on_progress);

}  // namespace rpcrdma::diagnosis
