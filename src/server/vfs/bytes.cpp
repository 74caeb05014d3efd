#include "server/vfs/bytes.hpp"

#include <sodium.h>

#include <array>

namespace rpcrdma::storage {

std::uint64_t digest(std::string_view bytes) noexcept {
  std::array<unsigned char, crypto_generichash_blake2b_BYTES_MIN> hash{};
  crypto_generichash_blake2b(hash.data(), hash.size(), octets(bytes), bytes.size(), nullptr, 0);
  return read_u64(as_text(std::as_bytes(std::span(hash))));
}

std::uint64_t random_u64() noexcept {
  std::uint64_t value = 0;
  randombytes_buf(&value, sizeof value);
  return value;
}

}  // namespace rpcrdma::storage
