#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::rpc {

/// How long a path that has failed must stay healthy before it is trusted again. Each failure
/// doubles that, so a path that flaps soon costs next to nothing.
class Probation {
 public:
  /// The shortest is long enough for a path that went silent at once to be noticed.
  explicit Probation(Duration silence_timeout)
      : shortest_(2 * std::min<Duration>(silence_timeout, kMemory)) {}

  void impose(TimePoint now) {
    if (!is_owed_ && now - lifted_at_ >= kMemory) {
      failures_ = 0;
    }
    failures_ = std::min(failures_ + 1, kMostDoublings + 1);
    is_owed_ = true;
  }

  void lift(TimePoint now) {
    lifted_at_ = is_owed_ ? now : lifted_at_;
    is_owed_ = false;
  }

  void forget() {
    is_owed_ = false;
    failures_ = 0;
  }

  bool is_owed() const { return is_owed_; }
  Duration length() const { return shortest_ * (1U << (std::max(failures_, 1U) - 1)); }

 private:
  static constexpr std::uint32_t kMostDoublings = 5;

  /// A path that has been trusted for this long has a clean record.
  static constexpr Duration kMemory = std::chrono::minutes(10);

  Duration shortest_;
  std::uint32_t failures_ = 0;
  bool is_owed_ = false;
  TimePoint lifted_at_;
};

}  // namespace rpcrdma::rpc
