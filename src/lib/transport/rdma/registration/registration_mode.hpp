#pragma once

#include <optional>

#include "lib/fabric/fabric.hpp"
#include "rpcrdma/memory.hpp"

namespace rpcrdma::transport {

/// How a requester opens memory to its peer.
struct Exposure {
  MemoryRegistration method = MemoryRegistration::pool;

  /// If this method fails for good, the next connection can try another, and no call need fail.
  bool has_fallback = false;
};

/// How a zone must be registered for the method, or nothing if each loan is registered alone.
inline std::optional<fabric::Access> zone_access(MemoryRegistration method) {
  if (method == MemoryRegistration::windows) {
    return fabric::Access{.local_write = true, .bind_windows = true};
  }
  if (method == MemoryRegistration::pool) {
    return fabric::Access{.local_write = true, .remote_read = true, .remote_write = true};
  }
  return std::nullopt;
}

/// Steps the eight bits of a window's key that are ours, so that the last call's key stays dead.
inline fabric::Window with_next_key(fabric::Window window) {
  return {window.index, (window.key & ~0xffU) | ((window.key + 1) & 0xffU)};
}

}  // namespace rpcrdma::transport
