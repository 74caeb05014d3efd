#pragma once

// Quantities as messages show them.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "rpcrdma/scheduler.hpp"

namespace rpcrdma {

std::string format_duration(Duration duration);  ///< "12 ms", "4.0 s"
std::string format_bytes(std::size_t size);      ///< "64 KiB", "901 bytes": exact
std::string format_count(std::uint64_t count, std::string_view noun);  ///< "1 call", "12 calls"

}  // namespace rpcrdma
