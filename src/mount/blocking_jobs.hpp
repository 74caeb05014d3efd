#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <thread>
#include <vector>

#include "client/waiting.hpp"

namespace rpcrdma::mount {

/// Runs system calls that wait for the mount's own replies, which the loop therefore cannot make.
///
/// One thread is there from start() on, so no job ever fails for want of one. More come while jobs
/// block, if they can be had, so that a busy file does not hold up the others.
class BlockingJobs {
 public:
  explicit BlockingJobs(Scheduler& scheduler) noexcept : scheduler_(scheduler) {}

  /// It must not be busy.
  ~BlockingJobs();

  /// False if there is no thread to be had.
  bool start() { return add_thread(); }

  /// `job` runs on another thread, and must outlive this.
  client::Async<void> run(const Task& job);

  bool busy() const noexcept { return unfinished_ > 0; }
  bool has_thread(pid_t thread) const noexcept;

 private:
  static constexpr std::size_t kMaxThreads = 8;

  struct Job;

  bool add_thread();
  void work(std::atomic<pid_t>& id);

  Scheduler& scheduler_;
  std::size_t unfinished_ = 0;
  std::vector<std::thread> threads_;
  std::array<std::atomic<pid_t>, kMaxThreads> thread_ids_{};

  std::mutex mutex_;  ///< Guards the next two.
  std::deque<Job*> queue_;
  bool ending_ = false;
  std::condition_variable wanted_;
};

}  // namespace rpcrdma::mount
