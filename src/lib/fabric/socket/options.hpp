#pragma once

#include <sys/socket.h>

namespace rpcrdma::fabric {

/// Returns false, with errno set, if the kernel refuses.
template <typename Value>
bool set_option(int socket, int level, int name, Value value) {
  return ::setsockopt(socket, level, name, &value, sizeof value) == 0;
}

}  // namespace rpcrdma::fabric
