#pragma once

#include <string>
#include <vector>

namespace rpcrdma::fuzz {

/// Leaves this process a loopback of its own, no name service but /etc's files, an empty /run, and
/// nothing to write to but that and `writable_directories`. The code under test runs as root on
/// hostile input, so where that cannot be had the process ends, with the status that CTest counts
/// as a skip. Call it before any thread starts.
void confine(const std::vector<std::string>& writable_directories);

}  // namespace rpcrdma::fuzz
