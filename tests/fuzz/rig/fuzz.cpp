#include "fuzz/rig/fuzz.hpp"

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "support/printable.hpp"

namespace rpcrdma::fuzz {
namespace {

constexpr std::string_view kSeparator = "\xF5=|\xF5";

}  // namespace

Bytes Input::bytes(std::size_t size) {
  const Bytes taken = rest_.first(std::min(size, rest_.size()));
  rest_ = rest_.subspan(taken.size());
  return taken;
}

Bytes Input::piece() {
  const Bytes taken = bytes(text_of(rest_).find(kSeparator));
  bytes(kSeparator.size());
  return taken;
}

std::uint64_t Input::number(std::size_t size) {
  std::uint64_t value = 0;
  for (const std::byte next : bytes(size)) {
    value = value << 8 | std::to_integer<std::uint64_t>(next);
  }
  return value;
}

Seed& Seed::bytes(Bytes value) {
  contents_ += text_of(value);
  return *this;
}

Seed& Seed::piece(Bytes value) { return bytes(value).bytes(bytes_of(kSeparator)); }

Seed& Seed::number(std::uint64_t value, std::size_t size) {
  while (size-- > 0) {
    contents_ += static_cast<char>(value >> (8 * size));
  }
  return *this;
}

void fail(std::string_view property) {
  (void)std::fprintf(stderr, "FINDING: expected that %s\n", printable(property).c_str());
  std::abort();
}

void require_printable(std::string_view text) {
  if (printable(text) != text) {
    fail("this is printable: " + std::string(text));
  }
}

}  // namespace rpcrdma::fuzz
