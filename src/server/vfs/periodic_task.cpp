#include "storage/chore.hpp"

#include <system_error>

namespace rpcrdma::storage {

Chore::~Chore() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  stop_.notify_one();
  if (thread_.joinable()) {
    thread_.join();
  }
}

void Chore::request() {
  const std::lock_guard lock(mutex_);
  requested_ = true;
  if (running_) {
    return;
  }
  if (thread_.joinable()) {
    thread_.join();
  }
  try {
    thread_ = std::thread([this] { run(); });
    running_ = true;
  } catch (const std::system_error&) {
    running_ = false;  // Out of threads. The next request tries again.
  }
}

void Chore::run() {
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
