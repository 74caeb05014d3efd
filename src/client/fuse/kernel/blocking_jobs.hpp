#pragma once

#include <sys/types.h>

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <vector>

#include "client/core/waiting.hpp"
#include "rpcrdma/event_loop.hpp"
#include "support/executor.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// Gives the calling thread a descriptor table of its own, with nothing in it but `kept`,
/// where a negative number stands for none.
///
/// A thread that waits for the mount's reply cannot be killed. If it shared the table, the sockets
/// would stay open when the rest of the process is killed, and the keeper would start no successor.
void leave_descriptor_table(std::array<int, 2> kept = {-1, -1});

/// A pool of threads for system calls on our own mount. Such a call waits for the loop's reply, so
/// the loop cannot make it.
///
/// One thread exists from start() on, so no job ever fails for lack of one. More are added while
/// jobs block, if possible, so that a busy file does not hold up the others.
class BlockingJobs {
 public:
  explicit BlockingJobs(EventLoop& loop) noexcept : loop_(loop) {}
  ~BlockingJobs() { stop(); }

  /// False if a thread or a descriptor cannot be created. Of the process's descriptors, a job can
  /// use only `kept`: see leave_descriptor_table().
  bool start(int kept = -1);

  /// Ends the threads, which closes their copies of `kept`. No job may be running.
  void stop();

  /// Runs `job` on one of the threads. `job` must outlive the coroutine.
  client::Async<void> run(const Task& job);

  bool busy() const noexcept { return unfinished_ > 0; }
  bool has_thread(pid_t thread) const noexcept;

 private:
  static constexpr std::size_t kMaxThreads = 8;

  struct Job;

  bool add_thread();
  void work(std::atomic<pid_t>& id);
  void resume_finished();

  EventLoop& loop_;
  int kept_ = -1;
  /// Tells the loop of `finished_`. A thread with its own descriptor table cannot use
  /// Scheduler::post, which needs another descriptor.
  UniqueFd event_;
  EventLoop::Watch watch_;
  std::size_t unfinished_ = 0;
  std::vector<BackgroundJob> threads_;
  std::array<std::atomic<pid_t>, kMaxThreads> thread_ids_{};

  std::mutex mutex_;  ///< Guards the next three.
  std::deque<Job*> queue_;
  std::vector<Job*> finished_;
  bool ending_ = false;
  std::condition_variable wanted_;
};

}  // namespace rpcrdma::mount
