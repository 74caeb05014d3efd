#pragma once

#include <sys/types.h>

#include <cstddef>
#include <set>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::mount {

/// Bounds the memory of the WRITEs that wait for a reply, by stopping the reading of requests.
///
/// A WRITE cannot be read without its data, and each writer may have 1 MiB. A request that is left
/// in the kernel costs us nothing, and its process can be killed. But the requests behind it wait
/// too, and an exiting process cannot abandon the requests that close its files. So while a process
/// is stuck in that way, the queue is read to its end.
class WriteThrottle {
 public:
  static constexpr std::size_t kLimit = std::size_t{48} << 20;

  using Processes = std::set<pid_t>;

  /// `on_change` is called at each change to is_open(). `find_ending` lists the processes on this
  /// machine that have been killed or are exiting.
  WriteThrottle(Scheduler& scheduler, Task on_change, Function<Processes()> find_ending)
      : on_change_(std::move(on_change)), find_ending_(std::move(find_ending)), timer_(scheduler) {}

  bool is_open() const noexcept { return open_; }

  void add(std::size_t bytes);
  void remove(std::size_t bytes);
  void set_limit(std::size_t bytes);

  /// Call it when the kernel's queue is empty.
  void note_drained();

 private:
  void update();
  void scan_for_stuck();

  Task on_change_;
  Function<Processes()> find_ending_;
  std::size_t limit_ = kLimit;
  std::size_t bytes_ = 0;
  bool open_ = true;
  bool draining_ = false;
  Processes ending_;  ///< As of the last scan.
  Timer timer_;
};

WriteThrottle::Processes find_ending_processes();

}  // namespace rpcrdma::mount
