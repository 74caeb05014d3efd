#pragma once

#include <cstdint>

namespace rpcrdma {

/// An end offset by which our client tells our server that a lock runs to the end of the file, and
/// that its holder has just closed a descriptor and may be about to release it.
inline constexpr std::uint64_t kClosingMark = INT64_MAX - 0x5243;

}  // namespace rpcrdma
