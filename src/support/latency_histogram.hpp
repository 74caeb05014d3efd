#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "rpcrdma/status.hpp"

namespace rpcrdma {

inline void add_latency(LatencyHistogram& histogram, Duration latency) noexcept {
  // The bounds double, so the bucket is the logarithm, rounded up, of a multiple of the first.
  const Duration just_under = std::max(latency - Duration(1), Duration::zero());
  const auto multiple = static_cast<std::uint64_t>(just_under / LatencyHistogram::upper_bound(0));
  const auto bucket = static_cast<std::size_t>(std::bit_width(multiple));
  ++histogram.counts[std::min(bucket, LatencyHistogram::kBounds)];
  histogram.sum += latency;
}

inline void add_counts(ProcedureStatus& total, const ProcedureStatus& more) noexcept {
  total.calls += more.calls;
  total.errors += more.errors;
  total.argument_bytes += more.argument_bytes;
  total.result_bytes += more.result_bytes;
  total.latency.sum += more.latency.sum;
  for (std::size_t bucket = 0; bucket < more.latency.counts.size(); ++bucket) {
    total.latency.counts[bucket] += more.latency.counts[bucket];
  }
}

}  // namespace rpcrdma
