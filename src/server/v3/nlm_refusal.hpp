#pragma once

#include <cstdint>

#include "rpcrdma/program.hpp"

namespace rpcrdma::server {

inline constexpr std::uint32_t kLockProgram = 100021;
inline constexpr std::uint32_t kLockVersion = 4;

/// Stands in for NLM (RFC 1813 appendix II) and refuses every lock. A Linux client that finds no
/// lock manager at all looks for one for ever.
Program make_lock_refuser();

}  // namespace rpcrdma::server
