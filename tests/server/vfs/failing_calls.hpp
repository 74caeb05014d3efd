#pragma once

#include <atomic>
#include <functional>
#include <utility>

namespace rpcrdma::test {

/// How many of this thread's next calls to open_by_handle_at fail with ENOMEM. A FailingCall fails
/// only one call, which is too few to test a retry.
inline thread_local int open_by_handle_enomem_count = 0;

/// While it lives, `watch` is called before each fsync and fdatasync, on any thread.
class FlushWatcher {
 public:
  explicit FlushWatcher(std::function<void()> watch) : watch_(std::move(watch)) { active_ = this; }
  FlushWatcher(const FlushWatcher&) = delete;
  FlushWatcher& operator=(const FlushWatcher&) = delete;
  ~FlushWatcher() { active_ = nullptr; }

  /// Returns `descriptor`.
  static int notice(int descriptor) {
    if (const FlushWatcher* watcher = active_) {
      watcher->watch_();
    }
    return descriptor;
  }

 private:
  static inline std::atomic<const FlushWatcher*> active_ = nullptr;

  std::function<void()> watch_;
};

}  // namespace rpcrdma::test
