#pragma once

#include <cstdint>
#include <iterator>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::sim {

/// SplitMix64. The standard distributions differ between libraries, and a seed must not.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t next() {
    std::uint64_t value = state_ += 0x9e3779b97f4a7c15;
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9;
    value = (value ^ (value >> 27)) * 0x94d049bb133111eb;
    return value ^ (value >> 31);
  }

  /// Both ends included.
  std::uint32_t between(std::uint64_t low, std::uint64_t high) {
    return static_cast<std::uint32_t>(low + next() % (high - low + 1));
  }

  bool chance(std::uint32_t percent) { return between(1, 100) <= percent; }

  Duration up_to(Duration longest) {
    return Duration(next() % (static_cast<std::uint64_t>(longest.count()) + 1));
  }

  /// Each order of magnitude below `longest`, down to a millionth of it, is about as likely.
  Duration any_scale(Duration longest) { return up_to(longest / (1 << between(0, 20))); }

  template <typename Range>
  auto pick(const Range& range) {
    return *std::next(std::begin(range), between(0, std::size(range) - 1));
  }

 private:
  std::uint64_t state_;
};

}  // namespace rpcrdma::sim
