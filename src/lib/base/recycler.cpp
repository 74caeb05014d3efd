#include "rpcrdma/recycler.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <utility>

#include "lib/base/recycling.hpp"

namespace rpcrdma::detail {
namespace {

constexpr std::size_t kGrain = 32;
constexpr std::size_t kLargestBlock = 8192;
constexpr std::size_t kClasses = 28;

/// What one thread may keep of each class.
constexpr std::size_t kMostBlocks = 256;
constexpr std::size_t kMostBytes = std::size_t{256} << 10;

/// Four classes to each doubling, so that a long-lived block wastes at most a fifth of itself.
constexpr auto kClassSizes = [] {
  std::array<std::size_t, kClasses> sizes{};
  std::size_t size = 0;
  for (std::size_t& entry : sizes) {
    size += std::max(kGrain, std::bit_floor(size) / 4);
    entry = size;
  }
  return sizes;
}();
static_assert(kClassSizes.back() == kLargestBlock);

constexpr auto kClassByGrains = [] {
  std::array<std::uint8_t, kLargestBlock / kGrain + 1> classes{};
  for (std::size_t grains = 0; grains < classes.size(); ++grains) {
    classes[grains] = static_cast<std::uint8_t>(
        std::ranges::lower_bound(kClassSizes, grains * kGrain) - kClassSizes.begin());
  }
  return classes;
}();

std::size_t class_of(std::size_t size) { return kClassByGrains[(size + kGrain - 1) / kGrain]; }

struct FreeBlock {
  FreeBlock* next;
};

/// It has no destructor, so it stays usable while the thread's other objects are destroyed. There
/// is no room in it before the thread's first free, or after CacheOwner has emptied it.
struct BlockCache {
  std::array<FreeBlock*, kClasses> first;
  std::array<std::uint16_t, kClasses> room;
  bool was_opened;
};

// The default model would cost a call of __tls_get_addr for each block.
[[gnu::tls_model("initial-exec")]] constinit thread_local BlockCache block_cache{};

struct CacheOwner {
  CacheOwner() {
    block_cache.was_opened = true;
    for (std::size_t index = 0; index < kClasses; ++index) {
      block_cache.room[index] =
          static_cast<std::uint16_t>(std::min(kMostBlocks, kMostBytes / kClassSizes[index]));
    }
  }

  ~CacheOwner() {
    block_cache.room = {};
    for (FreeBlock*& first : block_cache.first) {
      while (first != nullptr) {
        ::operator delete(std::exchange(first, first->next));
      }
    }
  }
};

[[gnu::noinline]] void free_uncached(void* block) noexcept {
  if (kReusesMemory && !block_cache.was_opened) {
    static thread_local const CacheOwner owner;
  }
  ::operator delete(block);
}

}  // namespace

void* allocate_block(std::size_t size) {
  if (!kReusesMemory || size > kLargestBlock) {
    return ::operator new(size);
  }
  const std::size_t index = class_of(size);
  FreeBlock* block = block_cache.first[index];
  if (block == nullptr) {
    return ::operator new(kClassSizes[index]);
  }
  block_cache.first[index] = block->next;
  ++block_cache.room[index];
  return block;
}

void free_block(void* block, std::size_t size) noexcept {
  if (size > kLargestBlock || block_cache.room[class_of(size)] == 0) {
    free_uncached(block);
    return;
  }
  const std::size_t index = class_of(size);
  --block_cache.room[index];
  block_cache.first[index] = new (block) FreeBlock{block_cache.first[index]};
}

}  // namespace rpcrdma::detail
