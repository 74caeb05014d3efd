#pragma once

#include <cstdint>
#include <vector>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::diagnosis {

/// Any number of times, in constant space. Percentiles are good to 1%, and the rest is exact.
class Latencies {
 public:
  Latencies();

  void add(Duration time);

  std::uint64_t count() const { return count_; }

  // Each is zero if there are no times.
  Duration least() const { return least_; }
  Duration most() const { return most_; }
  Duration mean() const;

  /// The time that this percentage of them do not exceed.
  Duration percentile(double percent) const;

 private:
  std::vector<std::uint64_t> buckets_;
  std::uint64_t count_ = 0;
  Duration least_{};
  Duration most_{};
  std::chrono::duration<double, Duration::period> total_{};
};

}  // namespace rpcrdma::diagnosis
