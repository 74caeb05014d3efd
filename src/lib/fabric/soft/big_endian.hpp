#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>

namespace rpcrdma::fabric::soft {

/// Takes an integer off the front of `bytes`, which the caller has found long enough.
template <std::unsigned_integral Integer>
Integer take(std::span<const std::byte>& bytes) {
  std::uint64_t value = 0;
  for (const std::byte byte : bytes.first(sizeof(Integer))) {
    value = value << 8U | std::to_integer<std::uint64_t>(byte);
  }
  bytes = bytes.subspan(sizeof(Integer));
  return static_cast<Integer>(value);
}

/// Stores an integer at the front of `room`, and moves past it.
template <std::unsigned_integral Integer>
void put(std::span<std::byte>& room, Integer value) {
  for (std::size_t index = 0; index < sizeof(Integer); ++index) {
    room[index] = static_cast<std::byte>(value >> (8 * (sizeof(Integer) - 1 - index)));
  }
  room = room.subspan(sizeof(Integer));
}

}  // namespace rpcrdma::fabric::soft
