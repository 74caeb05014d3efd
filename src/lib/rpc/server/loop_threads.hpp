#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "lib/rpc/environment.hpp"
#include "rpcrdma/log.hpp"
#include "support/executor.hpp"

namespace rpcrdma::rpc {

/// The loops that a server runs on threads of its own, beside the application's.
class LoopThreads {
 public:
  /// Starts as many as the system allows, and logs a shortfall. `logger` may be null.
  LoopThreads(std::size_t count, Logger* logger);
  LoopThreads(const LoopThreads&) = delete;
  LoopThreads& operator=(const LoopThreads&) = delete;
  ~LoopThreads();

  std::vector<Environment> environments() const;
  bool include_this_thread() const;

 private:
  struct Thread {
    std::shared_ptr<EventLoop> loop;  ///< Requests may keep it for longer.
    std::optional<int> numa_node;
    BackgroundJob job;
  };

  std::vector<Thread> threads_;
};

}  // namespace rpcrdma::rpc
