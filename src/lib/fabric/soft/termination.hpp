#pragma once

#include <cerrno>
#include <optional>

#include "lib/base/fault.hpp"
#include "lib/fabric/soft/frames.hpp"
#include "lib/fabric/soft/protection.hpp"

namespace rpcrdma::fabric::soft {

/// Why a connection must end: the Fault for its owner, and the cause to send the peer in a
/// Terminate message, if one is due.
struct Termination {
  Fault fault;
  std::optional<TerminateCause> cause;
};

[[gnu::cold, gnu::noinline]] inline Termination blame_peer(TerminateCause cause) {
  return {{Reason::protocol_error, EPROTO, "the peer broke iWARP's rules: " + describe(cause)},
          cause};
}

/// An STag failed its check. That is the peer's error for a remote access, and ours for a local
/// one.
[[gnu::cold, gnu::noinline]] inline Termination blame_stag(TerminateCause cause, AccessKind use) {
  if (use == AccessKind::remote_read || use == AccessKind::remote_write) {
    return blame_peer(cause);
  }
  return {{Reason::device_error, EFAULT, "local protection error: " + describe(cause)},
          TerminateCause::local_failure};
}

}  // namespace rpcrdma::fabric::soft
