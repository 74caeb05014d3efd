#include "server/exports/table/bounded_wait.hpp"

#include <map>
#include <mutex>

#include "support/executor.hpp"

namespace rpcrdma::storage {
namespace {

constexpr std::size_t kMaxStuckThreads = 256;

/// The jobs that did not end in time, by subject.
class StuckJobs {
 public:
  bool forbid(const std::string& subject) {
    const std::lock_guard lock(mutex_);
    std::erase_if(jobs_, [](const auto& entry) { return entry.second.expired(); });
    return jobs_.contains(subject) || jobs_.size() >= kMaxStuckThreads;
  }

  void add(const std::string& subject, const std::weak_ptr<Task>& work) {
    const std::lock_guard lock(mutex_);
    jobs_.emplace(subject, work);
  }

 private:
  std::mutex mutex_;
  std::multimap<std::string, std::weak_ptr<Task>> jobs_;  ///< Each expires when its job ends.
};

}  // namespace

bool run_unless_stuck(const std::string& subject, Task work) {
  static StuckJobs stuck;
  if (stuck.forbid(subject)) {
    return false;
  }
  const auto shared = std::make_shared<Task>(std::move(work));
  auto job = BackgroundJob::start("exports", [shared] { (*shared)(); });
  if (!job) {
    return false;
  }
  if (!job->wait_for(kStuckTimeout)) {
    job->abandon();
    stuck.add(subject, shared);
    return false;
  }
  return true;
}

}  // namespace rpcrdma::storage
