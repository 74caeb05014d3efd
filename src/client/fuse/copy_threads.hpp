#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <vector>

#include "client/core/waiting.hpp"
#include "support/executor.hpp"

namespace rpcrdma::mount {

/// Threads for the kernel's copy of a large reply, which is most of what a read costs the mount.
/// They touch none of the loop's state, and start only when there is work for them.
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

  /// Runs `copy` on a thread, or at once on the loop if every thread has one running and another
  /// waiting. `copy` must not block, and must outlive the coroutine.
  client::Async<void> run(const Task& copy);

 private:
  struct Job;

  void add_thread();
  void work();

  Scheduler& scheduler_;
  std::size_t limit_ = 0;
  std::size_t unfinished_ = 0;
  std::vector<BackgroundJob> threads_;

  std::mutex mutex_;  ///< Guards the next two.
  std::deque<Job*> queue_;
  bool ending_ = false;
  std::condition_variable wanted_;
};

}  // namespace rpcrdma::mount
