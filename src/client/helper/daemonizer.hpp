#pragma once

#include <array>

#include "rpcrdma/result.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// Forks into the parent, which the user waits for, and the child, which keeps the mount.
class Daemonizer {
 public:
  /// Call it before opening any device or starting any thread: neither survives a fork. It
  /// closes every descriptor but the standard ones and those that are `kept`.
  static Result<Daemonizer> fork(std::array<int, 2> kept);

  /// Does not fork, for `foreground`.
  Daemonizer() = default;

  bool is_parent() const noexcept { return child_ > 0; }

  /// In the parent: returns success once the child calls detach(), or else the child's exit code.
  int wait_for_child();

  /// In the child: detaches from the terminal, and lets the parent exit with success.
  void detach();

 private:
  pid_t child_ = 0;
  UniqueFd pipe_;
};

/// Gives up the session, the working directory and the standard descriptors, and ignores SIGHUP.
void leave_terminal();

/// True after that, under nohup(1), and in the programs that such a process starts.
bool outlives_terminal();

}  // namespace rpcrdma::mount
