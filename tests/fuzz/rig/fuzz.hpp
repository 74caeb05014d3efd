#pragma once

// What every fuzz target is made of. See docs/dev/testing.md.

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rpcrdma::fuzz {

using Bytes = std::span<const std::byte>;

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// One input, read from its front. Past its end, numbers are zero and bytes are empty.
class Input {
 public:
  explicit Input(Bytes bytes) : rest_(bytes) {}

  bool empty() const { return rest_.empty(); }

  std::uint8_t u8() { return static_cast<std::uint8_t>(number(1)); }
  std::uint16_t u16() { return static_cast<std::uint16_t>(number(2)); }
  std::uint32_t u32() { return static_cast<std::uint32_t>(number(4)); }
  std::uint64_t u64() { return number(8); }
  bool flag() { return (u8() & 1) != 0; }

  /// It takes one byte, which in a seed is the index.
  template <typename Range>
  auto pick(const Range& choices) {
    return std::data(choices)[u8() % std::size(choices)];
  }

  /// At most `size` bytes.
  Bytes bytes(std::size_t size);
  Bytes rest() { return bytes(rest_.size()); }

  /// The bytes up to the next separator. Unlike a length, that survives the insertion of bytes.
  Bytes piece();
  std::string_view text() { return text_of(piece()); }

 private:
  std::uint64_t number(std::size_t size);

  Bytes rest_;
};

/// Writes what Input's methods of the same names read.
class Seed {
 public:
  Seed& u8(std::uint64_t value) { return number(value, 1); }
  Seed& u16(std::uint64_t value) { return number(value, 2); }
  Seed& u32(std::uint64_t value) { return number(value, 4); }
  Seed& u64(std::uint64_t value) { return number(value, 8); }
  Seed& flag(bool value) { return u8(value ? 1 : 0); }
  Seed& bytes(Bytes value);
  Seed& piece(Bytes value);
  Seed& text(std::string_view value) { return piece(bytes_of(value)); }

  Bytes contents() const { return bytes_of(contents_); }

 private:
  Seed& number(std::uint64_t value, std::size_t size);

  std::string contents_;
};

/// Stops with a finding: "expected that `property`".
[[noreturn]] void fail(std::string_view property);

inline void require(bool holds, std::string_view property) {
  if (!holds) {
    fail(property);
  }
}

/// For a message that may repeat some of the input, and must still be one harmless line.
void require_printable(std::string_view text);

/// An empty directory on a tmpfs of 256 MiB that only this process sees. It is also TMPDIR.
inline constexpr const char* kScratchDirectory = "/run/scratch";

// Each target defines these two. Both run confined.

/// Called once, before any input.
std::vector<Seed> make_seeds();

void run(Input input);

}  // namespace rpcrdma::fuzz
