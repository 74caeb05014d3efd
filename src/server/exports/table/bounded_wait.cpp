#include "storage/export_patience.hpp"

#include <pthread.h>

#include <condition_variable>
#include <csignal>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>

namespace rpcrdma::storage {
namespace {

constexpr std::size_t kMaxStuckThreads = 256;

struct Errand {
  std::mutex mutex;
  std::condition_variable changed;
  bool ended = false;
};

/// Only its thread keeps an errand alive, once the caller has given up on it.
class StuckErrands {
 public:
  bool forbid(const std::string& subject) {
    const std::lock_guard lock(mutex_);
    std::erase_if(errands_, [](const auto& entry) { return entry.second.expired(); });
    return errands_.contains(subject) || errands_.size() >= kMaxStuckThreads;
  }

  void add(const std::string& subject, const std::shared_ptr<Errand>& errand) {
    const std::lock_guard lock(mutex_);
    errands_.emplace(subject, errand);
  }

 private:
  std::mutex mutex_;
  std::multimap<std::string, std::weak_ptr<Errand>> errands_;
};

}  // namespace

bool run_unless_stuck(const std::string& subject, Task work) {
  static StuckErrands stuck;
  if (stuck.forbid(subject)) {
    return false;
  }
  const auto errand = std::make_shared<Errand>();
  std::thread thread;
  try {
    thread = std::thread([errand, run = std::move(work)] {
      // It may be older than the program's watch on its signals, and must not take one.
      sigset_t all;
      ::sigfillset(&all);
      ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
      run();
      const std::lock_guard lock(errand->mutex);
      errand->ended = true;
      errand->changed.notify_all();
    });
  } catch (const std::system_error&) {
    return false;
  }
  std::unique_lock lock(errand->mutex);
  if (!errand->changed.wait_for(lock, kPatience, [&] { return errand->ended; })) {
    thread.detach();
    stuck.add(subject, errand);
    return false;
  }
  thread.join();
  return true;
}

}  // namespace rpcrdma::storage
