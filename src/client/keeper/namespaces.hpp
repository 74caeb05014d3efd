#pragma once

#include <string>

#include "client/fuse/device/programs.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// The two mount namespaces of a mount that was made with -N. Without it, both are empty, and each
/// method acts in the caller's own.
///
/// The target may be a container's, whose owner can put any file at any path. So programs start at
/// home, where the keeper stays, and load all their code before they enter the target.
struct Namespaces {
  /// The caller's is home.
  static Result<Namespaces> open(const std::string& target_path);

  /// The caller must have one thread. Its working directory becomes the root.
  Result<void> enter_home() const;
  Result<void> enter_target() const;

  /// Loads what the C library and libibverbs would load on first use, and then enters the target.
  Result<void> settle_in_target() const;

  /// For a caller in the target, which may have threads.
  Result<pid_t> start_at_home(Invocation invocation) const;

  UniqueFd home;
  UniqueFd target;
};

}  // namespace rpcrdma::mount
