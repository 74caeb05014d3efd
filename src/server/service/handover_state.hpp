#pragma once

#include <cstddef>
#include <vector>

#include "support/unique_fd.hpp"

namespace rpcrdma::server {

/// The NFSv4 state that a stopped service saves, and the next one restores.
struct HandoverState {
  std::vector<std::byte> state;  ///< Empty if it had none.

  /// Descriptors that hold locks, which the state of release 0.1.0 names by index. Any may be
  /// missing by the time that they are restored; those locks are then taken again.
  std::vector<UniqueFd> descriptors;
};

struct RestoredCounts {
  std::size_t clients = 0;
  std::size_t opens = 0;
  std::size_t delegations = 0;
  std::size_t locked_files = 0;
  std::size_t never_unlocked = 0;  ///< Locked files whose descriptor survived the restart.
};

}  // namespace rpcrdma::server
