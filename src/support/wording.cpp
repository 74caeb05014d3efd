#include "support/wording.hpp"

#include <fmt/core.h>

#include <chrono>

namespace rpcrdma {

std::string format_duration(Duration duration) {
  if (duration < std::chrono::seconds(1)) {
    return fmt::format("{} ms", duration / std::chrono::milliseconds(1));
  }
  return fmt::format("{:.1f} s", std::chrono::duration<double>(duration).count());
}

std::string format_bytes(std::size_t size) {
  constexpr std::size_t kKibibyte = 1024;
  constexpr std::size_t kMebibyte = kKibibyte * kKibibyte;
  if (size >= kMebibyte && size % kMebibyte == 0) {
    return fmt::format("{} MiB", size / kMebibyte);
  }
  if (size >= kKibibyte && size % kKibibyte == 0) {
    return fmt::format("{} KiB", size / kKibibyte);
  }
  return format_count(size, "byte");
}

std::string format_count(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace rpcrdma
