#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "rpcrdma/scheduler.hpp"
#include "support/work_queue.hpp"

namespace rpcrdma::fabric::verbs {

/// Runs a fabric's slow verbs away from its loop. On a card, each verb that creates, changes or
/// destroys an object is a firmware command of 0.1 to 2 ms. Any thread may call this.
class Commands : public std::enable_shared_from_this<Commands> {
 public:
  enum class Lane : std::uint8_t {
    connection,    ///< Begins to set up or tear down a connection.
    continuation,  ///< Goes on with one. It overtakes those, so that a crowd is let in one by one.
    transfer,      ///< Registers memory that calls are waiting for. No crowd can delay it.
    unbounded,     ///< May wait for the network or for ibacm, with no limit.
    own_thread,    ///< As `unbounded`, and mostly does. Not even stop() waits for it.
  };

  explicit Commands(Scheduler& loop) : loop_(&loop) {}

  /// `on_done`, if any, runs on the loop after `work` has been destroyed, unless stop() comes
  /// first.
  void run(Lane lane, Task work, Task on_done = {});

  /// Drops a reference in the background, because the object's destructor may call verbs.
  void release(std::shared_ptr<void> object);

  /// Does now what release() has put off, for a thread that needs the locked memory back.
  void finish_releases();

  /// Waits for the work that is under way. The loop may be destroyed afterwards.
  void stop();

 private:
  WorkQueue connections_{"rdma-setup", 8};
  WorkQueue transfers_{"rdma-register", 2};
  WorkQueue unbounded_{"rdma-cm", 64};

  std::mutex mutex_;
  Scheduler* loop_;                              ///< Guarded by the mutex. Null once stopped.
  std::vector<std::shared_ptr<void>> releases_;  ///< Guarded by the mutex.
  std::mutex releasing_;                         ///< Held while objects are being released.
};

}  // namespace rpcrdma::fabric::verbs
