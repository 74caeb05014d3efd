#pragma once

#include <cerrno>
#include <optional>

#include "lib/base/fault.hpp"
#include "lib/fabric/soft/frames.hpp"
#include "lib/fabric/soft/protection.hpp"

namespace rpcrdma::fabric::soft {

/// Why a connection cannot go on: what to tell its owner, and what, if anything, to tell the peer.
struct Breach {
  Fault fault;
  std::optional<Violation> violation;
};

inline Breach blame_peer(Violation violation) {
  return {{Reason::protocol_error, EPROTO, "the peer broke iWARP's rules: " + describe(violation)},
          violation};
}

/// A key failed its check, which is the fault of whoever chose it.
inline Breach blame_key(Violation violation, Use use) {
  if (use == Use::remote_read || use == Use::remote_write) {
    return blame_peer(violation);
  }
  return {{Reason::device_error, EFAULT, "local protection error: " + describe(violation)},
          Violation::local_failure};
}

}  // namespace rpcrdma::fabric::soft
