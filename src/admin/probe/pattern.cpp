#include "admin/probe/pattern.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <random>

namespace rpcrdma::probe {
namespace {

/// What is left of one period at `position`, up to `limit` bytes.
std::span<const std::byte> pattern_run(std::uint64_t position, std::size_t limit) noexcept {
  static const auto period = [] {
    std::array<std::byte, kPatternPeriod> bytes{};
    // NOLINTNEXTLINE(cert-msc32-c,cert-msc51-cpp): both ends must get the standard's sequence.
    std::minstd_rand numbers;
    std::ranges::generate(bytes, [&] { return static_cast<std::byte>(numbers() >> 16); });
    return bytes;
  }();
  const std::size_t start = position % kPatternPeriod;
  return std::span(period).subspan(start, std::min(limit, kPatternPeriod - start));
}

}  // namespace

void fill_pattern(std::span<std::byte> bytes, std::uint64_t position) noexcept {
  for (std::size_t done = 0; done < bytes.size();) {
    const auto part = pattern_run(position % kPatternPeriod + done, bytes.size() - done);
    std::memcpy(&bytes[done], part.data(), part.size());
    done += part.size();
  }
}

std::optional<std::size_t> find_damage(std::span<const std::byte> bytes,
                                       std::uint64_t position) noexcept {
  for (std::size_t done = 0; done < bytes.size();) {
    const auto part = pattern_run(position % kPatternPeriod + done, bytes.size() - done);
    if (std::memcmp(&bytes[done], part.data(), part.size()) != 0) {
      const auto first = std::ranges::mismatch(part, bytes.subspan(done)).in1;
      return done + static_cast<std::size_t>(first - part.begin());
    }
    done += part.size();
  }
  return std::nullopt;
}

}  // namespace rpcrdma::probe
