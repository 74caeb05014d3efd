#pragma once

#include <algorithm>
#include <chrono>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::mount {

/// Decides how soon the next worker starts. A worker that is killed from outside once it serves is
/// replaced at once, however often. Crashes, and deaths during a takeover, may repeat by
/// themselves, so those lengthen a pause. The keeper never gives up, since it holds the queued
/// data.
class RestartPolicy {
 public:
  static constexpr Duration kFirstPause = std::chrono::milliseconds(25);
  static constexpr Duration kLongestPause = std::chrono::seconds(10);

  /// Crashes are forgotten after this long without one.
  static constexpr Duration kCrashMemory = std::chrono::seconds(30);

  /// After this many crashes, the requests that each worker inherits are suspected.
  static constexpr unsigned kCrashesForSuspicion = 8;

  void note_crash(TimePoint now) {
    crashes_ = crashes(now) + 1;
    last_crash_ = now;
  }
  void note_failed_takeover() noexcept { ++failed_takeovers_; }
  void note_takeover() noexcept { failed_takeovers_ = 0; }

  Duration pause(TimePoint now) const {
    constexpr unsigned kFree = 2;
    constexpr unsigned kMostDoublings = 16;
    const unsigned failures = std::max(crashes(now), failed_takeovers_);
    return failures < kFree
               ? Duration::zero()
               : std::min(kFirstPause * (1 << std::min(failures - kFree, kMostDoublings)),
                          kLongestPause);
  }

  bool suspects_requests(TimePoint now) const { return crashes(now) >= kCrashesForSuspicion; }

 private:
  unsigned crashes(TimePoint now) const { return now - last_crash_ < kCrashMemory ? crashes_ : 0; }

  unsigned crashes_ = 0;
  unsigned failed_takeovers_ = 0;
  TimePoint last_crash_;
};

}  // namespace rpcrdma::mount
