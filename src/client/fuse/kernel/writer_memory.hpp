#pragma once

#include <cstddef>
#include <vector>

#include "client/fuse/kernel/system_call.hpp"

namespace rpcrdma::mount {

/// As Kernel::read_written, for a thread that is blocked in that call. It may block.
std::vector<std::byte> read_written_from_memory(const Kernel::WrittenRange& written,
                                                const BlockedCall& call);

}  // namespace rpcrdma::mount
