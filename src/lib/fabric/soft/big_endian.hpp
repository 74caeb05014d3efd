#pragma once

#include <boost/endian/conversion.hpp>
#include <concepts>
#include <cstddef>
#include <cstring>
#include <span>

namespace rpcrdma::fabric::soft {

/// Takes an integer off the front of `bytes`, which the caller has found long enough.
template <std::unsigned_integral Integer>
Integer take(std::span<const std::byte>& bytes) {
  Integer value = 0;
  std::memcpy(&value, bytes.first(sizeof value).data(), sizeof value);
  bytes = bytes.subspan(sizeof value);
  return boost::endian::big_to_native(value);
}

/// Stores an integer at the front of `room`, and moves past it.
template <std::unsigned_integral Integer>
void put(std::span<std::byte>& room, Integer value) {
  value = boost::endian::native_to_big(value);
  std::memcpy(room.first(sizeof value).data(), &value, sizeof value);
  room = room.subspan(sizeof value);
}

}  // namespace rpcrdma::fabric::soft
