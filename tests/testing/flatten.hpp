#pragma once

#include "rpcrdma/message.hpp"

namespace rpcrdma {

/// The plain XDR form, in ordinary memory that is shared with nothing.
inline Message flatten(const Message& message) {
  Message flat{.stream = Buffer::allocate(message.size())};
  message.copy_to(flat.stream.bytes());
  return flat;
}

}  // namespace rpcrdma
