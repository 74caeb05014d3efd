#include "server/vfs/periodic_task.hpp"

#include <utility>

#include "server/vfs/identity.hpp"

namespace rpcrdma::storage {

void PeriodicTask::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_.notify_one();
  job_.wait();
}

void PeriodicTask::request() {
  const std::lock_guard lock(mutex_);
  requested_ = true;
  if (running_) {
    return;
  }
  job_.wait();
  resume_own_identity();
  // If there is no thread to be had, the next request tries again.
  if (auto started = BackgroundJob::start("periodic", [this] { run(); })) {
    job_ = std::move(*started);
    running_ = true;
  }
}

void PeriodicTask::run() {
  std::unique_lock lock(mutex_);
  while (requested_ && !stop_.wait_for(lock, pause_, [&] { return stopping(); })) {
    requested_ = false;
    lock.unlock();
    const bool more = step_();
    lock.lock();
    requested_ = requested_ || more;
  }
  running_ = false;
}

}  // namespace rpcrdma::storage
