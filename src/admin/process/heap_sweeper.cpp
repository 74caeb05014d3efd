#include "admin/process/heap_sweeper.hpp"

#include <malloc.h>

#include <ctime>
#include <utility>

namespace rpcrdma::control {

HeapSweeper::Process HeapSweeper::this_process() {
  return {.processor_time = []() -> Duration {
            timespec used{};
            ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
            return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
          },
          .trim_heap = [] { ::malloc_trim(0); }};
}

HeapSweeper::HeapSweeper(Scheduler& scheduler, Process process)
    : process_(std::move(process)), used_at_check_(process_.processor_time()), timer_(scheduler) {
  timer_.start(kInterval, [this] { check(); });
}

void HeapSweeper::check() {
  constexpr Duration kQuiet = kInterval / 200;
  if (process_.processor_time() - used_at_check_ > kQuiet) {
    has_worked_ = true;
  } else if (std::exchange(has_worked_, false)) {
    process_.trim_heap();
  }
  used_at_check_ = process_.processor_time();  // Read again, so that a sweep is not taken for work.
  timer_.start(kInterval, [this] { check(); });
}

}  // namespace rpcrdma::control
