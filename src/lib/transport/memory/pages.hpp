#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace rpcrdma::transport {

/// The unit in which memory is pinned, counted and allocated.
inline constexpr std::size_t kPageSize = 4096;

constexpr std::size_t pages_for(std::size_t size) { return (size + kPageSize - 1) / kPageSize; }
constexpr std::size_t round_to_pages(std::size_t size) { return pages_for(size) * kPageSize; }

inline constexpr std::size_t kHugePageSize = std::size_t{2} << 20;

constexpr std::size_t round_to_huge_pages(std::size_t size) {
  return (size + kHugePageSize - 1) / kHugePageSize * kHugePageSize;
}

/// Whole, zeroed pages that share nothing with other data, since a peer may come to see them. A
/// multiple of the huge page size gets huge pages if the kernel has them: they are pinned faster,
/// and take fewer of a card's address translations.
class Pages {
 public:
  /// Long-lived aligned blocks fragment malloc's heap, so they are mapped on their own.
  enum class Lifetime : std::uint8_t { any, long_lived };

  Pages() = default;

  /// Empty if the system has no memory to give.
  explicit Pages(std::size_t size, Lifetime lifetime = Lifetime::any);

  std::span<std::byte> bytes() const { return {data_.get(), data_ ? data_.get_deleter().size : 0}; }

 private:
  struct Release {
    std::size_t size;
    bool is_mapped;
    void operator()(std::byte* data) const noexcept;
  };

  std::unique_ptr<std::byte, Release> data_;
};

}  // namespace rpcrdma::transport
