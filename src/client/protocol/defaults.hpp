#pragma once

#include "client/core/types.hpp"

namespace rpcrdma::client {

// The bodies of the optional operations, for an NFS version that lacks them.

template <typename Value>
AsyncResult<Value> not_supported() {
  co_return FileError{EOPNOTSUPP};
}

inline Async<void> nothing_to_do() { co_return; }

}  // namespace rpcrdma::client
