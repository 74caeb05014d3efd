#include "support/executor.hpp"

#include <pthread.h>

#include <csignal>
#include <system_error>
#include <utility>

#include "support/errors.hpp"

namespace rpcrdma {
namespace {

/// Blocks signals while a thread is started, so that the thread inherits the mask. A thread that
/// set its own mask could take a signal before it had done so.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    ::sigfillset(&blocked);
    // Blocking these signals would only keep a crash from reaching its handler.
    for (const int fault : {SIGBUS, SIGFPE, SIGILL, SIGSEGV}) {
      ::sigdelset(&blocked, fault);
    }
    ::pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

Result<BackgroundJob> BackgroundJob::start(const char* name, Task work) {
  BackgroundJob job;
  std::promise<void> end;
  job.ended_ = end.get_future();
  const SignalsBlocked blocked;
  try {
    job.thread_ = std::jthread([name, run = std::move(work), ended = std::move(end)]() mutable {
      ::pthread_setname_np(::pthread_self(), name);
      std::exchange(run, {})();
      ended.set_value();
    });
  } catch (const std::system_error& error) {
    return errno_error(error.code().value(), "cannot start a thread");
  }
  return job;
}

void BackgroundJob::wait() { thread_ = {}; }

bool BackgroundJob::wait_for(std::chrono::nanoseconds timeout) {
  if (*this && ended_.wait_for(timeout) != std::future_status::ready) {
    return false;
  }
  wait();
  return true;
}

void BackgroundJob::abandon() {
  if (*this) {
    thread_.detach();
  }
}

Result<void> run_in_background(const char* name, Task work) {
  // glibc's pthread_detach reads a thread's descriptor after marking it detached, so it crashes if
  // the thread ends in between and its stack is unmapped.
  std::promise<void> detached;
  Result<BackgroundJob> job =
      BackgroundJob::start(name, [run = std::move(work), gate = detached.get_future()]() mutable {
        std::exchange(run, {})();
        gate.wait();
      });
  if (!job) {
    return job.error();
  }
  job->abandon();
  detached.set_value();
  return {};
}

}  // namespace rpcrdma
