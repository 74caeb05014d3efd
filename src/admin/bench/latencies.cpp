#include "admin/bench/latencies.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace rpcrdma::diagnosis {
namespace {

/// Durations share a bucket if they have the same bit length and this many leading bits in common.
constexpr unsigned kKeptBits = 7;
constexpr std::size_t kBucketsPerDoubling = std::size_t{1} << (kKeptBits - 1);

constexpr std::size_t bucket_of(std::uint64_t ticks) {
  const std::size_t dropped = 64 - static_cast<std::size_t>(std::countl_zero(ticks >> kKeptBits));
  return dropped * kBucketsPerDoubling + (ticks >> dropped);
}

Duration middle_of(std::size_t bucket) {
  const std::size_t dropped = std::max<std::size_t>(bucket / kBucketsPerDoubling, 1) - 1;
  const std::uint64_t first = (bucket - dropped * kBucketsPerDoubling) << dropped;
  return Duration(first + (std::uint64_t{1} << dropped) / 2);
}

}  // namespace

Latencies::Latencies() : buckets_(bucket_of(std::numeric_limits<Duration::rep>::max()) + 1) {}

void Latencies::add(Duration time) {
  time = std::max(time, Duration::zero());
  ++buckets_[bucket_of(static_cast<std::uint64_t>(time.count()))];
  least_ = count_++ == 0 ? time : std::min(least_, time);
  most_ = std::max(most_, time);
  total_ += time;
}

Duration Latencies::mean() const {
  return count_ == 0 ? Duration::zero()
                     : std::chrono::round<Duration>(total_ / static_cast<double>(count_));
}

Duration Latencies::percentile(double percent) const {
  const double rank = std::max(std::ceil(percent * static_cast<double>(count_) / 100), 1.0);
  std::uint64_t seen = 0;
  for (std::size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    seen += buckets_[bucket];
    if (static_cast<double>(seen) >= rank) {
      return std::clamp(middle_of(bucket), least_, most_);
    }
  }
  return most_;
}

}  // namespace rpcrdma::diagnosis
