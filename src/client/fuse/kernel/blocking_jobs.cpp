#include "client/fuse/kernel/blocking_jobs.hpp"

#include <linux/close_range.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

namespace rpcrdma::mount {
namespace {

/// Linux has close_range from 5.9 on. closefrom(3) is no substitute, since it would list the main
/// thread's table.
[[maybe_unused]] void leave_table_without_close_range(std::array<int, 2> kept) {
  constexpr const char* kTable = "/proc/thread-self/fd";
  if (::access(kTable, R_OK) != 0 || ::unshare(CLONE_FILES) != 0) {
    return;
  }
  std::vector<int> descriptors;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(kTable, ignored)) {
    const std::string name = entry.path().filename();
    std::from_chars(name.data(), name.data() + name.size(), descriptors.emplace_back(-1));
  }
  for (const int descriptor : descriptors) {
    if (std::ranges::count(kept, descriptor) == 0) {
      ::close(descriptor);
    }
  }
}

}  // namespace

void leave_descriptor_table([[maybe_unused]] std::array<int, 2> kept) {
#ifndef __SANITIZE_THREAD__  // The sanitizer takes equal numbers for one descriptor.
  const auto [low, high] = std::ranges::minmax(kept);
  if (::syscall(SYS_close_range, high + 1, ~0U, CLOSE_RANGE_UNSHARE) != 0) {
    leave_table_without_close_range(kept);
    return;
  }
  for (const auto& [first, last] : {std::pair(0, low - 1), std::pair(low + 1, high - 1)}) {
    if (first <= last) {
      ::syscall(SYS_close_range, first, last, 0);
    }
  }
#endif
}

struct BlockingJobs::Job {
  const Task& work;
  client::Condition done;
};

void BlockingJobs::stop() {
  {
    const std::lock_guard guard(mutex_);
    ending_ = true;
  }
  wanted_.notify_all();
  threads_.clear();
}

bool BlockingJobs::start(int kept) {
  kept_ = kept;
  event_.reset(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  auto watch =
      loop_.watch(event_.get(), {.readable = true}, [this](Readiness) { resume_finished(); });
  if (watch) {
    watch_ = std::move(*watch);
  }
  return watch && add_thread();
}

void BlockingJobs::resume_finished() {
  eventfd_t count = 0;
  (void)::eventfd_read(event_.get(), &count);
  const std::lock_guard guard(mutex_);
  for (Job* job : std::exchange(finished_, {})) {
    job->done.notify_all();
  }
}

bool BlockingJobs::add_thread() {
  auto started =
      BackgroundJob::start("blocking", [this, &id = thread_ids_.at(threads_.size())] { work(id); });
  if (started) {
    threads_.push_back(std::move(*started));
  }
  return static_cast<bool>(started);
}

bool BlockingJobs::has_thread(pid_t thread) const noexcept {
  return thread != 0 && busy() &&
         std::ranges::any_of(thread_ids_, [thread](const auto& id) { return id == thread; });
}

client::Async<void> BlockingJobs::run(const Task& job) {
  if (++unfinished_ > threads_.size() && threads_.size() < kMaxThreads) {
    (void)add_thread();
  }
  Job queued{job, client::Condition(loop_)};
  {
    const std::lock_guard guard(mutex_);
    queue_.push_back(&queued);
  }
  wanted_.notify_one();
  co_await queued.done.wait(nullptr);
  --unfinished_;
}

void BlockingJobs::work(std::atomic<pid_t>& id) {
  leave_descriptor_table({event_.get(), kept_});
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
    guard.lock();
    finished_.push_back(job);
    guard.unlock();
    (void)::eventfd_write(event_.get(), 1);
    guard.lock();
  }
}

}  // namespace rpcrdma::mount
