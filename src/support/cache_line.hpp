#pragma once

#include <cstddef>

namespace rpcrdma {

/// Data that different processors write is aligned to this, so that no two share a line.
inline constexpr std::size_t kCacheLineSize = 64;

}  // namespace rpcrdma
