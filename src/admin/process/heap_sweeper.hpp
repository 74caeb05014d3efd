#pragma once

#include <chrono>

#include "rpcrdma/function.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::control {

/// Calls malloc_trim() once after each period of activity. malloc otherwise keeps freed memory,
/// which is right under load, where every fresh page costs a fault.
///
/// Only programs use it: a library must not trim the heap of its host process.
///
/// It is for programs: a library has no business with its host's heap.
class HeapSweeper {
 public:
  static constexpr Duration kInterval = std::chrono::seconds(2);

  struct Process {
    Function<Duration()> processor_time;
    Task trim_heap;
  };
  static Process this_process();

  explicit HeapSweeper(Scheduler& scheduler, Process process = this_process());

 private:
  void check();

  Process process_;
  Duration used_at_check_;
  bool has_worked_ = false;  ///< Since the last sweep.
  Timer timer_;
};

}  // namespace rpcrdma::control
