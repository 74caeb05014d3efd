#pragma once

#include <cstddef>
#include <vector>

#include "support/unique_fd.hpp"

namespace rpcrdma::server {

/// What a service that has stopped leaves to the next: all that it knew of its NFSv4 clients.
struct Legacy {
  std::vector<std::byte> state;  ///< Empty if it had none.

  /// Descriptors that hold locks, which the state of release 0.1.0 names by index. Any may be
  /// missing by the time that they are inherited; those locks are then taken again.
  std::vector<UniqueFd> descriptors;
};

struct Inherited {
  std::size_t clients = 0;
  std::size_t opens = 0;
  std::size_t locked_files = 0;
  std::size_t never_unlocked = 0;  ///< Those of them whose descriptor came through.
};

}  // namespace rpcrdma::server
