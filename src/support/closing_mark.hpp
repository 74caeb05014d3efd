#pragma once

#include <cstdint>

namespace rpcrdma {

/// A lock that ends here is one to the end of the file, whose holder has just closed a descriptor
/// and may be about to release it. See client/file_locks_closing.cpp.
inline constexpr std::uint64_t kClosingMark = INT64_MAX - 0x5243;

}  // namespace rpcrdma
