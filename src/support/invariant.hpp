#pragma once

#include <cstdio>
#include <cstdlib>

namespace rpcrdma {

/// Stops the program, in every kind of build, when a belief about our own state is false: going on
/// could lose data. Never use it on anything that a peer or a user controls.
inline void invariant(bool holds, const char* belief) noexcept {
  if (!holds) [[unlikely]] {
    (void)std::fprintf(stderr, "rpcrdma: internal error, please report it: expected that %s\n",
                       belief);
    std::abort();
  }
}

}  // namespace rpcrdma
