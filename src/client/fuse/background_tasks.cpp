#include "client/fuse/background_tasks.hpp"

#include <memory>

namespace rpcrdma::mount {
namespace {

struct TaskCompletion {
  client::Condition reached;
  bool done = false;
};

client::Async<void> run_to_completion(client::Async<void> task,
                                      std::shared_ptr<TaskCompletion> completion) {
  co_await task;
  completion->done = true;
  completion->reached.notify_all();
}

}  // namespace

client::Async<void> BackgroundTasks::run(Work work) {
  client::Interruption interruption;
  if (interrupted_) {
    interruption.request();
  }
  running_.insert(&interruption);
  co_await work(&interruption);
  running_.erase(&interruption);
}

client::AsyncResult<void> BackgroundTasks::await(client::Interruption* interruption,
                                                 client::Async<void> task,
                                                 std::optional<Duration> limit) {
  const auto completion =
      std::make_shared<TaskCompletion>(TaskCompletion{client::Condition(scheduler_)});
  tasks_.spawn(run_to_completion(std::move(task), completion));
  if (!completion->done) {
    co_await completion->reached.wait(interruption, limit);
  }
  if (!completion->done) {
    co_return client::FileError{client::interrupted(interruption) ? EINTR : ETIMEDOUT};
  }
  co_return {};
}

void BackgroundTasks::interrupt_all() {
  interrupted_ = true;
  for (client::Interruption* interruption : running_) {
    interruption->request();
  }
}

}  // namespace rpcrdma::mount
