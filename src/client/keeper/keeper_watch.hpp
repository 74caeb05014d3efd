#pragma once

#include "client/keeper/handover.hpp"
#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/log.hpp"

namespace rpcrdma::mount {

/// The worker's side of the link: it obeys the keeper, and replaces a keeper that dies.
class KeeperWatch {
 public:
  /// `handover` must outlive it. `on_stop` is called when the mount is to end.
  KeeperWatch(EventLoop& loop, const CommandLine& command, Handover& handover, Task on_stop)
      : loop_(loop),
        command_(command),
        handover_(handover),
        on_stop_(std::move(on_stop)),
        retry_(loop) {}

  /// For a successor or a candidate: returns once the arena is this worker's alone. Before that it
  /// must not be touched.
  Result<void> await_turn();

  /// Handles the notes that have come, and watches for more.
  void start();

  // What the keeper is to know. `device` stays the caller's, and is used until closing().
  void detach() const { handover_.link.send({NoteKind::detach}); }
  void mounted(int device);
  void serving(int device);
  void closing();
  void finished(int exit_code);

  /// If it works, this process ends without notice.
  void upgrade();
  bool is_upgrading() const noexcept { return is_upgrading_; }
  const std::string& upgrade_failure() const noexcept { return upgrade_failure_; }

 private:
  void read_notes();
  void on_keeper_ended();
  void replace_keeper();

  EventLoop& loop_;
  const CommandLine& command_;
  Handover& handover_;
  Task on_stop_;
  EventLoop::Watch watch_;
  Timer retry_;
  TimePoint next_replacement_;
  unsigned failed_replacements_ = 0;
  int device_ = -1;
  bool is_needed_ = false;  ///< There is a mount to keep.
  bool is_upgrading_ = false;
  std::string upgrade_failure_;
};

}  // namespace rpcrdma::mount
