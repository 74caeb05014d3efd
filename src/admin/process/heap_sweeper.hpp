#pragma once

#include <chrono>

#include "rpcrdma/function.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::control {

/// Gives freed memory back to the system, once after each spell of work. malloc keeps it for ever,
/// which is right under load, where every fresh page costs a fault.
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
