#include "lib/fabric/verbs/commands.hpp"

#include <utility>

namespace rpcrdma::fabric::verbs {

void Commands::run(Lane lane, Task work, Task on_done) {
  Task job = [self = shared_from_this(), command = std::move(work),
              done = std::move(on_done)]() mutable {
    std::exchange(command, {})();
    const std::scoped_lock lock(self->mutex_);
    if (done && self->loop_ != nullptr) {
      self->loop_->post(std::move(done));
    }
  };
  switch (lane) {
    case Lane::connection:
      return connections_.push(std::move(job));
    case Lane::continuation:
      return connections_.push(std::move(job), WorkQueue::Place::front);
    case Lane::transfer:
      return transfers_.push(std::move(job));
    case Lane::unbounded:
      return unbounded_.push(std::move(job));
    case Lane::own_thread:
      return WorkQueue("rdma-connect", 1).push(std::move(job));
  }
}

void Commands::release(std::shared_ptr<void> object) {
  std::unique_lock lock(mutex_);
  if (loop_ == nullptr) {
    return;
  }
  releases_.push_back(std::move(object));
  if (releases_.size() == 1) {
    lock.unlock();
    run(Lane::connection, [this] { finish_releases(); });
  }
}

void Commands::finish_releases() {
  const std::scoped_lock one_at_a_time(releasing_);
  std::vector<std::shared_ptr<void>> objects;  // They are destroyed after the mutex is released.
  const std::scoped_lock lock(mutex_);
  objects.swap(releases_);
}

void Commands::stop() {
  {
    const std::scoped_lock lock(mutex_);
    loop_ = nullptr;
  }
  // The kernel gives a firmware command a minute.
  connections_.drain(std::chrono::minutes(1));
  transfers_.drain(std::chrono::minutes(1));
  // A CM id holds its listener's port, which the next fabric may want.
  unbounded_.drain(std::chrono::seconds(1));
}

}  // namespace rpcrdma::fabric::verbs
