#pragma once

// src/lib/transport/rdma/registration decides how a requester registers memory for its peer: the
// modes, the choice among them, and the self-test behind that choice. It runs on the loop's thread,
// and calls the fabric.

#include <optional>

#include "lib/fabric/fabric.hpp"
#include "rpcrdma/memory.hpp"

namespace rpcrdma::transport {

/// How a requester gives its peer access to memory.
struct RegistrationMode {
  MemoryRegistration method = MemoryRegistration::pool;

  /// If this method fails for good, the next connection can try another, and no call need fail.
  bool has_fallback = false;
};

/// The access flags of an MrPool for the method, or nothing if each allocation is an MR of its own.
inline std::optional<fabric::AccessFlags> mr_access_for(MemoryRegistration method) {
  if (method == MemoryRegistration::windows) {
    return fabric::AccessFlags{.local_write = true, .mw_bind = true};
  }
  if (method == MemoryRegistration::pool) {
    return fabric::AccessFlags{.local_write = true, .remote_read = true, .remote_write = true};
  }
  return std::nullopt;
}

/// Increments the eight bits of a memory window's rkey that are ours, so that the last call's rkey
/// stays invalid.
inline fabric::MemoryWindow with_next_rkey(fabric::MemoryWindow window) {
  return {window.index, (window.rkey & ~0xffU) | ((window.rkey + 1) & 0xffU)};
}

}  // namespace rpcrdma::transport
