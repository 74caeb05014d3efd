#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "server/vfs/periodic_task.hpp"
#include "server/vfs/wakeup.hpp"
#include "server/workers/worker_pool.hpp"

namespace rpcrdma::server {

/// Calls that wait for another client, as for the return of a delegation. That mostly takes a round
/// trip, while a client that is told to retry sleeps for 0.1 to 5 s. They hold no thread, but do
/// hold their credits and slots, so their number and their wait are bounded. Thread-safe.
class ParkedCalls {
 public:
  explicit ParkedCalls(std::chrono::milliseconds longest_wait)
      : longest_wait_(longest_wait),
        timer_(std::max(longest_wait / 8, std::chrono::milliseconds(1)),
               [this] { return wake_overdue(); }) {}

  /// It must not block. Unless the call `may_wait` again, it must now be answered.
  using Resume = Function<void(bool may_wait)>;

  /// Resumes the call after `awaited`, after its time is up, or here and now. `since` is when the
  /// call first had to wait. Half of its share stays free, for its client's own returns.
  void park(const WorkerPool::Share& share, TimePoint since, storage::Wakeup& awaited,
            Resume resume);

  /// Drops the calls, and takes no more.
  void stop();

 private:
  struct Parked {
    std::uint64_t key = 0;
    TimePoint until;
    Resume resume;
  };

  void wake(std::uint64_t id, bool may_wait);
  bool wake_overdue();

  const Duration longest_wait_;
  std::mutex mutex_;
  std::map<std::uint64_t, Parked> parked_;
  std::map<std::uint64_t, std::size_t> counts_;  ///< By the key of their share.
  std::uint64_t last_id_ = 0;
  bool is_stopped_ = false;
  storage::PeriodicTask timer_;
};

}  // namespace rpcrdma::server
