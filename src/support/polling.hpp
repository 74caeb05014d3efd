#pragma once

#include <sched.h>

#include <algorithm>
#include <chrono>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma {

/// Decides whether a thread that has run out of work busy-polls before it sleeps. A sleep and its
/// wake-up cost tens of microseconds, so a short poll pays while work keeps coming. Polling is
/// waste when work is sparse, and harm when other programs want the processor, so each poll that
/// finds nothing is followed by a pause in polling. It reads no clock.
class PollingPolicy {
 public:
  /// How long one poll may last.
  static constexpr Duration kWindow = std::chrono::microseconds(100);

  /// With one processor, polling is useless: the thread that would bring the work cannot run
  /// meanwhile.
  static bool has_second_processor() {
    cpu_set_t allowed;
    return ::sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) > 1;
  }

  explicit PollingPolicy(bool enabled = has_second_processor())
      : paused_until_(enabled ? TimePoint::min() : TimePoint::max()) {}

  bool allows(TimePoint now) const { return now >= paused_until_; }

  /// Records a poll that allows() permitted. `found` tells whether the poll ended with work.
  void record(TimePoint began, TimePoint ended, bool found) {
    const Duration took = ended - began;
    if (took > kDisplaced) {
      paused_until_ = ended + std::min(took * kMostWindows, kLongestPause);
    } else if (found) {
      pause_windows_ /= 2;
    } else {
      paused_until_ = ended + kWindow * pause_windows_;
      pause_windows_ = std::min(2 * pause_windows_ + 1, kMostWindows);
    }
  }

 private:
  /// The longest pause, in windows. Fruitless polls thus take about 1% of the time at worst.
  static constexpr int kMostWindows = 100;

  /// A poll that took this long was preempted for a whole time slice. A sleeping thread would have
  /// been woken sooner.
  static constexpr Duration kDisplaced = std::chrono::milliseconds(1);
  static constexpr Duration kLongestPause = std::chrono::milliseconds(250);

  TimePoint paused_until_;
  int pause_windows_ = 0;
};

}  // namespace rpcrdma
