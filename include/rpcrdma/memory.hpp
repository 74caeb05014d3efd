#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "rpcrdma/export.hpp"

namespace rpcrdma {

/// How a client lets the server reach the memory of a call.
enum class MemoryRegistration : std::uint8_t {
  automatic,  ///< `auto`: one of the following that works on the device.
  windows,    ///< `windows`: a type 2 window for each call, revoked before its data is used.
  pool,       ///< `pool`: memory that stays open to that one connection.
  per_call,   ///< `register`: one registration for each call.
};

RPCRDMA_EXPORT std::string_view to_string(MemoryRegistration method) noexcept;
RPCRDMA_EXPORT std::optional<MemoryRegistration> parse_memory_registration(
    std::string_view name) noexcept;

}  // namespace rpcrdma
