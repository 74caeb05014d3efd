#include "mount/blocking_jobs.hpp"

#include <unistd.h>

#include <algorithm>
#include <system_error>

namespace rpcrdma::mount {

struct BlockingJobs::Job {
  const Task& work;
  client::Condition done;
};

BlockingJobs::~BlockingJobs() {
  {
    const std::lock_guard guard(mutex_);
    ending_ = true;
  }
  wanted_.notify_all();
  for (std::thread& thread : threads_) {
    thread.join();
  }
}

bool BlockingJobs::add_thread() {
  try {
    threads_.emplace_back([this, &id = thread_ids_.at(threads_.size())] { work(id); });
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

bool BlockingJobs::has_thread(pid_t thread) const noexcept {
  return thread != 0 && busy() && std::ranges::any_of(thread_ids_, [thread](const auto& id) { return id == thread; });
}

client::Async<void> BlockingJobs::run(const Task& job) {
  if (++unfinished_ > threads_.size() && threads_.size() < kMaxThreads) {
    (void)add_thread();
  }
  Job queued{job, client::Condition(scheduler_)};
  {
    const std::lock_guard guard(mutex_);
    queue_.push_back(&queued);
  }
  wanted_.notify_one();
  co_await queued.done.wait(nullptr);
  --unfinished_;
}

void BlockingJobs::work(std::atomic<pid_t>& id) {
  id = ::gettid();
  std::unique_lock guard(mutex_);
  while (true) {
    wanted_.wait(guard, [this] { return ending_ || !queue_.empty(); });
    if (ending_) {
      return;
    }
    Job* const job = queue_.front();
    queue_.pop_front();
    guard.unlock();
    job->work();
    scheduler_.post([job] { job->done.notify_all(); });
    guard.lock();
  }
}

}  // namespace rpcrdma::mount
