#pragma once

#include <algorithm>
#include <numeric>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace rpcrdma {

/// How many letters must be added, removed or replaced to turn one word into the
/// other.
inline std::size_t edit_distance(std::string_view left, std::string_view right) {
  std::vector<std::size_t> row(right.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : left) {
    std::size_t diagonal = row[0]++;
    for (std::size_t at = 1; at < row.size(); ++at) {
      const std::size_t replaced = diagonal + (letter == right[at - 1] ? 0 : 1);
      diagonal = std::exchange(row[at], std::min({replaced, row[at] + 1, row[at - 1] + 1}));
    }
  }
  return row.back();
}

/// The known word that `word` is most likely a typo for, if any is close enough to suggest.
inline std::optional<std::string_view> closest_match(std::string_view word,
                                                     std::span<const std::string_view> known) {
  const auto distance = [&](std::string_view other) { return edit_distance(word, other); };
  const auto nearest = std::ranges::min_element(known, {}, distance);
  if (nearest == known.end() || distance(*nearest) > std::min<std::size_t>(2, word.size() / 2)) {
    return std::nullopt;
  }
  return *nearest;
}

}  // namespace rpcrdma
