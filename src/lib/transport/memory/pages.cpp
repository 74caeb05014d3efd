#include "lib/transport/memory/pages.hpp"

#include <sys/mman.h>

#include <cstdint>
#include <cstdlib>
#include <cstring>

namespace rpcrdma::transport {
namespace {

/// From this size up, pages are mapped on their own, so that freeing them shrinks the process.
constexpr std::size_t kMappedFrom = 128 * 1024;

std::byte* map(std::size_t size) {
  void* mapped = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return mapped == MAP_FAILED ? nullptr : static_cast<std::byte*>(mapped);
}

std::byte* map_huge(std::size_t size) {
  std::byte* wider = map(size + kHugePageSize);
  if (wider == nullptr) {
    return nullptr;
  }
  const auto address = reinterpret_cast<std::uintptr_t>(wider);
  const std::size_t before = round_to_huge_pages(address) - address;
  if (before > 0) {
    ::munmap(wider, before);
  }
  ::munmap(wider + before + size, kHugePageSize - before);
  ::madvise(wider + before, size, MADV_HUGEPAGE);
  return wider + before;
}

std::byte* allocate(std::size_t size, bool is_mapped) {
  if (is_mapped) {
    return size % kHugePageSize == 0 ? map_huge(size) : map(size);
  }
  void* block = std::aligned_alloc(kPageSize, size);
  return block == nullptr ? nullptr : static_cast<std::byte*>(std::memset(block, 0, size));
}

}  // namespace

Pages::Pages(std::size_t size, Lifetime lifetime) {
  const Release release{round_to_pages(size),
                        size >= kMappedFrom || lifetime == Lifetime::long_lived};
  data_ = {allocate(release.size, release.is_mapped), release};
}

void Pages::Release::operator()(std::byte* data) const noexcept {
  if (is_mapped) {
    ::munmap(data, size);
  } else {
    std::free(data);
  }
}

}  // namespace rpcrdma::transport
