#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "client/fuse/kernel/system_call.hpp"

namespace rpcrdma::mount {

/// As Kernel::read_written, for a thread that is blocked in that call. It may block.
std::vector<std::byte> read_written_from_memory(const Kernel::WrittenRange& written,
                                                const BlockedCall& call);

/// Empty if it cannot be read. It may block.
std::string read_path_from_memory(pid_t thread, std::uint64_t address);

}  // namespace rpcrdma::mount
