#pragma once

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>

namespace rpcrdma {

/// Decimal digits and nothing else: no sign, no space.
inline std::optional<std::uint64_t> parse_count(std::string_view text) {
  std::uint64_t value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool whole = error == std::errc() && stop == text.data() + text.size();
  return whole ? std::optional(value) : std::nullopt;
}

/// Bytes, as `4096` or `64M`. K, M, G and T, in either case, are powers of 1024.
inline std::optional<std::uint64_t> parse_size(std::string_view text) {
  constexpr std::string_view kUnits = "kKmMgGtT";
  const std::size_t unit = text.empty() ? std::string_view::npos : kUnits.find(text.back());
  if (unit == std::string_view::npos) {
    return parse_count(text);
  }
  const std::size_t shift = 10 * (unit / 2 + 1);
  const std::optional<std::uint64_t> count = parse_count(text.substr(0, text.size() - 1));
  if (!count || *count > std::numeric_limits<std::uint64_t>::max() >> shift) {
    return std::nullopt;
  }
  return *count << shift;
}

/// Seconds, as `5`, `0.5` or `.5`, to at most nine places. Zero is allowed. The limit is a billion,
/// so that adding the result to a time point cannot overflow.
inline std::optional<std::chrono::nanoseconds> parse_seconds(std::string_view text) {
  constexpr std::uint64_t kMaxSeconds = 1'000'000'000;
  constexpr std::size_t kMaxPlaces = 9;
  const std::size_t point = std::min(text.find('.'), text.size());
  const bool has_point = point < text.size();
  const std::string_view places = has_point ? text.substr(point + 1) : "0";
  const auto whole = parse_count(has_point && point == 0 ? "0" : text.substr(0, point));
  auto fraction = parse_count(places);
  if (!whole || !fraction || *whole > kMaxSeconds || places.size() > kMaxPlaces) {
    return std::nullopt;
  }
  for (std::size_t place = places.size(); place < kMaxPlaces; ++place) {
    *fraction *= 10;
  }
  return std::chrono::seconds(*whole) + std::chrono::nanoseconds(*fraction);
}

}  // namespace rpcrdma
