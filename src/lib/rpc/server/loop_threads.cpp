#include "lib/rpc/server/loop_threads.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "lib/base/loop_lock.hpp"
#include "support/processors.hpp"

namespace rpcrdma::rpc {
namespace {

Result<BackgroundJob> start_running(EventLoop& loop, const std::optional<NumaNode>& node) {
  return BackgroundJob::start("rpc-loop", [&loop, node] {
    if (node) {
      confine_this_thread(node->processors);
    }
    loop.run();
  });
}

}  // namespace

LoopThreads::LoopThreads(std::size_t count, Logger* logger) {
  if (count == 0) {
    return;
  }
  for (const std::optional<NumaNode>& node : spread_over_nodes(count, allowed_processors())) {
    auto loop = EventLoop::create();
    auto job = loop ? start_running(**loop, node) : loop.error();
    if (job) {
      threads_.push_back(
          {*std::move(loop), node ? std::optional(node->number) : std::nullopt, *std::move(job)});
      continue;
    }
    if (logger != nullptr) {
      logger->write({LogLevel::warn,
                     "threads_limited",
                     fmt::format("serving with {} of {} threads: {}", threads_.size() + 1,
                                 count + 1, job.error().message),
                     {{"threads", static_cast<std::int64_t>(threads_.size() + 1)}}});
    }
    break;
  }
}

LoopThreads::~LoopThreads() {
  for (const Thread& thread : threads_) {
    thread.loop->stop();
  }
  for (Thread& thread : threads_) {
    thread.job.wait();
  }
}

std::vector<Environment> LoopThreads::environments() const {
  std::vector<Environment> made;
  for (const Thread& thread : threads_) {
    detail::on_loop(*thread.loop, [&] { made.push_back(Environment::real(*thread.loop)); });
    made.back().own_loop = thread.loop;
    made.back().numa_node = thread.numa_node;
  }
  return made;
}

bool LoopThreads::include_this_thread() const {
  return std::ranges::any_of(threads_,
                             [](const Thread& thread) { return thread.loop->on_owner_thread(); });
}

}  // namespace rpcrdma::rpc
