#pragma once

#include <cstdint>
#include <vector>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::diagnosis {

/// A fine-grained latency histogram of constant size. Percentiles are accurate to 1%, and the other
/// figures are exact.
class Latencies {
 public:
  Latencies();

  void add(Duration time);

  std::uint64_t count() const { return count_; }

  // Each figure is zero while the histogram is empty.
  Duration least() const { return least_; }
  Duration most() const { return most_; }
  Duration mean() const;

  /// The latency that `percent` of the samples do not exceed.
  Duration percentile(double percent) const;

 private:
  std::vector<std::uint64_t> buckets_;
  std::uint64_t count_ = 0;
  Duration least_{};
  Duration most_{};
  std::chrono::duration<double, Duration::period> total_{};
};

}  // namespace rpcrdma::diagnosis
