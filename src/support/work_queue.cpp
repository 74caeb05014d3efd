#include "support/work_queue.hpp"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <utility>

#include "support/executor.hpp"

namespace rpcrdma {

struct WorkQueue::State {
  void work() {
    std::unique_lock lock(mutex);
    while (!tasks.empty()) {
      Task task = std::move(tasks.front());
      tasks.pop_front();
      lock.unlock();
      std::exchange(task, {})();
      lock.lock();
    }
    --threads;
    thread_ended.notify_all();
  }

  std::mutex mutex;
  std::condition_variable thread_ended;
  std::deque<Task> tasks;
  std::size_t threads = 0;
};

WorkQueue::WorkQueue(const char* name, std::size_t max_threads)
    : name_(name), max_threads_(max_threads), state_(std::make_shared<State>()) {}

void WorkQueue::push(Task task, Place place) {
  std::unique_lock lock(state_->mutex);
  state_->tasks.insert(place == Place::front ? state_->tasks.begin() : state_->tasks.end(),
                       std::move(task));
  if (state_->threads == max_threads_) {
    return;
  }
  ++state_->threads;
  lock.unlock();
  if (run_in_background(name_, [state = state_] { state->work(); })) {
    return;
  }
  lock.lock();
  if (state_->threads > 1) {
    --state_->threads;
    return;
  }
  lock.unlock();
  state_->work();
}

void WorkQueue::drain(std::chrono::nanoseconds timeout) {
  std::unique_lock lock(state_->mutex);
  state_->thread_ended.wait_for(lock, timeout, [this] { return state_->threads == 0; });
}

}  // namespace rpcrdma
