#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

// Byte strings for stored formats. Every number in them is big-endian.
namespace rpcrdma::storage {

inline void append_u64(std::string& bytes, std::uint64_t value) {
  for (int shift = 56; shift >= 0; shift -= 8) {
    bytes.push_back(static_cast<char>(value >> shift));
  }
}

/// Reads the first eight bytes, or as many as there are.
inline std::uint64_t read_u64(std::string_view bytes) noexcept {
  std::uint64_t value = 0;
  for (const char byte : bytes.substr(0, 8)) {
    value = value << 8 | static_cast<unsigned char>(byte);
  }
  return value;
}

inline const unsigned char* octets(std::string_view bytes) noexcept {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

inline std::string_view as_text(std::span<const std::byte> bytes) noexcept {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// The first eight bytes of the 16-byte BLAKE2b hash.
std::uint64_t digest(std::string_view bytes) noexcept;

std::uint64_t random_u64() noexcept;

}  // namespace rpcrdma::storage
