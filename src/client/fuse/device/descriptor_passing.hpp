#pragma once

#include <sys/types.h>

#include <cstddef>
#include <span>

#include "support/unique_fd.hpp"

namespace rpcrdma::mount {

/// recv(2) on a Unix socket, which also takes the descriptor that came with the bytes, if one did.
ssize_t receive_with_descriptor(int socket, std::span<std::byte> bytes, UniqueFd& descriptor);

/// The matching send(2). A negative descriptor means none. It raises no SIGPIPE.
ssize_t send_with_descriptor(int socket, std::span<const std::byte> bytes, int descriptor);

}  // namespace rpcrdma::mount
