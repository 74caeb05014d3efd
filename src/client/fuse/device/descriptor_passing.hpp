#pragma once

#include <sys/types.h>

#include <cstddef>
#include <span>

#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// recv(2) on a Unix socket, which also takes the descriptor that came with the bytes, if one did.
ssize_t receive_with_descriptor(int socket, std::span<std::byte> bytes, UniqueFd& descriptor);

}  // namespace rpcrdma::mount
