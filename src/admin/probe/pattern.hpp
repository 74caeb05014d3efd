#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

/// An endless stream of bytes that both ends know. It is part of the probe's wire format.
namespace rpcrdma::probe {

/// The stream repeats after this many bytes. It is small enough to stay in a processor's cache, and
/// prime, so that a page or segment that lands in the wrong place does not match there.
inline constexpr std::size_t kPatternPeriod = 65521;

/// Copies the stream, from `position` on.
void fill_pattern(std::span<std::byte> bytes, std::uint64_t position) noexcept;

/// The offset of the first byte that is not what fill_pattern would put there.
std::optional<std::size_t> find_damage(std::span<const std::byte> bytes,
                                       std::uint64_t position) noexcept;

}  // namespace rpcrdma::probe
