#pragma once

#include <optional>
#include <unordered_set>

#include "client/core/types.hpp"

namespace rpcrdma::mount {

/// The coroutines of a mount that belong to no request. Interrupt and join them before destroying
/// this object.
class BackgroundTasks {
 public:
  using Work = Function<client::Async<void>(client::Interruption*)>;

  explicit BackgroundTasks(Scheduler& scheduler) noexcept
      : scheduler_(scheduler), tasks_(scheduler) {}

  /// Runs up to its first wait before returning. `work` lives until it has ended.
  void spawn(Work work) { tasks_.spawn(run(std::move(work))); }

  /// Runs `task`, which must own all that it uses, and waits for it for at most `limit`. The task
  /// runs to its end even if the wait is interrupted or times out.
  client::AsyncResult<void> await(client::Interruption* interruption, client::Async<void> task,
                                  std::optional<Duration> limit = std::nullopt);

  /// Also interrupts the tasks that start later.
  void interrupt_all();
  bool interrupted() const noexcept { return interrupted_; }
  client::Async<void> join() { return tasks_.join(); }

 private:
  client::Async<void> run(Work work);

  Scheduler& scheduler_;
  client::TaskGroup tasks_;
  std::unordered_set<client::Interruption*> running_;
  bool interrupted_ = false;
};

}  // namespace rpcrdma::mount
