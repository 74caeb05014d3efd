#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <vector>

#include "client/core/waiting.hpp"
#include "support/executor.hpp"

namespace rpcrdma::mount {

/// Threads for the kernel's copies of large READ replies and WRITE requests, which are most of what
/// data costs the mount. They touch none of the loop's state, and start only when there is work for
/// them.
///
/// They share the process's descriptors, so a killed worker's link stays open until no reply is
/// half written.
class CopyThreads {
 public:
  /// Less than this is copied faster than a thread is woken.
  static constexpr std::size_t kLeastSize = std::size_t{128} << 10;

  /// How many to allow, where so many threads can run at once.
  static std::size_t count_for(std::size_t processors) noexcept;

  explicit CopyThreads(Scheduler& scheduler) noexcept : scheduler_(scheduler) {}
  CopyThreads(const CopyThreads&) = delete;
  CopyThreads& operator=(const CopyThreads&) = delete;

  /// No copy may be under way.
  ~CopyThreads();

  /// It starts as zero.
  void set_limit(std::size_t threads) noexcept { limit_ = threads; }
  std::size_t limit() const noexcept { return limit_; }

  /// Runs `copy` on a thread, or at once on the loop if every thread has one running and another
  /// waiting. `copy` must not block, and must outlive the coroutine.
  client::Async<void> run(const Task& copy);

  /// Runs `copy` once for each index below `count`, side by side, and returns when all have ended.
  /// The caller runs those that no thread has begun, so it never waits for one to wake.
  void run_together(std::size_t count, const Function<void(std::size_t)>& copy);

 private:
  struct Job;

  void add_thread();
  void work();
  bool run_next_of_batch(std::unique_lock<std::mutex>& guard);

  Scheduler& scheduler_;
  std::size_t limit_ = 0;
  std::size_t unfinished_ = 0;
  std::vector<BackgroundJob> threads_;

  struct Batch {
    const Function<void(std::size_t)>* copy = nullptr;
    std::size_t count = 0;
    std::size_t begun = 0;
    std::size_t ended = 0;
  };

  std::mutex mutex_;  ///< Guards the next three.
  Batch batch_;
  std::deque<Job*> queue_;
  bool ending_ = false;
  std::condition_variable wanted_;
  std::condition_variable batch_ended_;
};

}  // namespace rpcrdma::mount
