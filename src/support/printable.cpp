#include "support/printable.hpp"

#include <array>
#include <bit>
#include <cstddef>

namespace rpcrdma {
namespace {

bool is_harmless(char32_t point) {
  const bool control = point < 0x20 || (point >= 0x7f && point <= 0x9f);
  const bool surrogate = point >= 0xd800 && point <= 0xdfff;
  const bool breaks_or_reorders =
      (point >= 0x2028 && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
  return !control && !surrogate && !breaks_or_reorders && point <= 0x10ffff;
}

/// The length of the harmless UTF-8 character that `text` starts with, or 0.
std::size_t harmless_prefix(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length == 0) {
    return is_harmless(lead) ? 1 : 0;
  }
  if (length == 1 || length > 4 || length > text.size()) {
    return 0;
  }
  char32_t point = lead & (0x7fU >> length);
  for (const char unit : text.substr(1, length - 1)) {
    const auto byte = static_cast<unsigned char>(unit);
    if ((byte & 0xc0U) != 0x80) {
      return 0;
    }
    point = (point << 6U) | (byte & 0x3fU);
  }
  constexpr std::array<char32_t, 5> kSmallestOfLength{0, 0, 0x80, 0x800, 0x10000};
  return point >= kSmallestOfLength.at(length) && is_harmless(point) ? length : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string safe;
  safe.reserve(text.size());
  while (!text.empty()) {
    if (const std::size_t length = harmless_prefix(text); length > 0) {
      safe += text.substr(0, length);
      text.remove_prefix(length);
    } else {
      const auto byte = static_cast<unsigned char>(text.front());
      safe += {'\\', 'x', kDigits[byte >> 4U], kDigits[byte & 0xfU]};
      text.remove_prefix(1);
    }
  }
  return safe;
}

}  // namespace rpcrdma
