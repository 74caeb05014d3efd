#pragma once

#include "rpcrdma/result.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// Splits the command that the user waits for from the process that serves the mount.
class Launch {
 public:
  /// Call it before opening any device or starting any thread: neither survives a fork.
  static Result<Launch> fork();

  /// No split: this process does both.
  Launch() = default;

  bool is_parent() const noexcept { return child_ > 0; }

  /// In the parent: returns success once the child calls detach(), or else the child's exit code.
  int wait_for_child();

  /// In the child, once nobody need wait any longer: lets go of the terminal, and of the parent.
  void detach();

 private:
  pid_t child_ = 0;
  UniqueFd pipe_;
};

}  // namespace rpcrdma::mount
