#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma {

/// Carries tasks from any thread to something on a loop, in order. Unlike a task that is posted to
/// the loop itself, none is left over when that thing ends. Make it with std::make_shared.
class Mailbox : public std::enable_shared_from_this<Mailbox> {
 public:
  /// `loop_owner` keeps a loop alive that would otherwise end before the last sender.
  explicit Mailbox(Scheduler& loop, std::shared_ptr<void> loop_owner = nullptr)
      : loop_(loop), loop_owner_(std::move(loop_owner)) {}

  Scheduler& loop() const { return loop_; }

  /// Returns false, and leaves the task with the caller, once the mailbox is closed.
  bool post(Task&& task);

  /// On the loop: runs the tasks that are waiting, and takes no more. A task may call it.
  void close();

 private:
  void run_waiting();

  Scheduler& loop_;
  std::shared_ptr<void> loop_owner_;

  std::mutex mutex_;
  std::vector<Task> posted_;  ///< Guarded by the mutex.
  bool is_closed_ = false;    ///< Guarded by the mutex.

  std::vector<Task> running_;
  std::size_t next_ = 0;
};

}  // namespace rpcrdma
