#pragma once

#include <chrono>
#include <future>
#include <thread>

#include "rpcrdma/function.hpp"
#include "rpcrdma/result.hpp"

// The executor for background work, and the only place that starts a thread.
//
// Each job gets a thread of its own. Jobs block on file systems, name servers and devices that may
// never answer, so in a shared queue one would hold up the rest; and some change their thread's
// credentials or descriptor table, so no thread is reused for another job. The executor sets no
// limit on threads: each caller must limit the jobs that it starts.
namespace rpcrdma {

/// A job that has been started, or none. Destroying it or assigning to it waits for the job.
class BackgroundJob {
 public:
  BackgroundJob() = default;

  /// `name` shows in ps(1), and has at most 15 bytes. The thread has the caller's credentials, and
  /// takes no signal but those of its own faults. `work` is destroyed before the job counts as
  /// ended.
  static Result<BackgroundJob> start(const char* name, Task work);

  /// False once the job has been waited for or abandoned.
  explicit operator bool() const noexcept { return thread_.joinable(); }

  void wait();

  /// Whether the job ended in time. If so, it has been waited for.
  [[nodiscard]] bool wait_for(std::chrono::nanoseconds timeout);

  /// Detaches the job. Nobody waits for it, so its work must own all that it uses.
  void abandon();

 private:
  std::future<void> ended_;
  std::jthread thread_;
};

/// Starts a job and abandons it.
Result<void> run_in_background(const char* name, Task work);

}  // namespace rpcrdma
