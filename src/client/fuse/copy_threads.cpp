#include "client/fuse/copy_threads.hpp"

#include <algorithm>

namespace rpcrdma::mount {

struct CopyThreads::Job {
  const Task& copy;
  client::Condition done;
};

/// The readers and the loop need processors too, and with none to spare a thread only costs time.
std::size_t CopyThreads::count_for(std::size_t processors) noexcept {
  constexpr std::size_t kMostThreads = 4;
  constexpr std::size_t kLeastProcessors = 4;
  return processors < kLeastProcessors ? 0 : std::min(processors / 2, kMostThreads);
}

CopyThreads::~CopyThreads() {
  {
    const std::lock_guard guard(mutex_);
    ending_ = true;
  }
  wanted_.notify_all();
  threads_.clear();
}

void CopyThreads::add_thread() {
  if (auto started = BackgroundJob::start("copy", [this] { work(); })) {
    threads_.push_back(std::move(*started));
  } else {
    limit_ = threads_.size();
  }
}

client::Async<void> CopyThreads::run(const Task& copy) {
  if (unfinished_ >= threads_.size() && threads_.size() < limit_) {
    add_thread();
  }
  if (unfinished_ >= 2 * threads_.size()) {
    copy();
    co_return;
  }
  Job job{copy, client::Condition(scheduler_)};
  {
    const std::lock_guard guard(mutex_);
    queue_.push_back(&job);
  }
  wanted_.notify_one();
  ++unfinished_;
  co_await job.done.wait(nullptr);
  --unfinished_;
}

void CopyThreads::run_together(std::size_t count, const Function<void(std::size_t)>& copy) {
  while (threads_.size() < std::min(count - 1, limit_)) {
    add_thread();
  }
  std::unique_lock guard(mutex_);
  batch_ = {&copy, count};
  wanted_.notify_all();
  while (run_next_of_batch(guard)) {
  }
  batch_ended_.wait(guard, [this] { return batch_.ended == batch_.count; });
}

bool CopyThreads::run_next_of_batch(std::unique_lock<std::mutex>& guard) {
  if (batch_.begun == batch_.count) {
    return false;
  }
  const std::size_t index = batch_.begun++;
  const Function<void(std::size_t)>& copy = *batch_.copy;
  guard.unlock();
  copy(index);
  guard.lock();
  if (++batch_.ended == batch_.count) {
    batch_ended_.notify_one();
  }
  return true;
}

void CopyThreads::work() {
  std::unique_lock guard(mutex_);
  while (true) {
    wanted_.wait(guard,
                 [this] { return ending_ || !queue_.empty() || batch_.begun < batch_.count; });
    if (ending_) {
      return;
    }
    if (run_next_of_batch(guard)) {
      continue;
    }
    Job* const job = queue_.front();
    queue_.pop_front();
    guard.unlock();
    job->copy();
    scheduler_.post([job] { job->done.notify_all(); });
    guard.lock();
  }
}

}  // namespace rpcrdma::mount
