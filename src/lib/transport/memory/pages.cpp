#include "lib/transport/memory/pages.hpp"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

namespace rpcrdma::transport {
namespace {

/// From this size up, pages are mapped on their own, so that freeing them shrinks the process.
constexpr std::size_t kMappedFrom = 128 * 1024;

std::byte* allocate(std::size_t size, bool is_mapped) {
  if (is_mapped) {
    void* mapped =
        ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return mapped == MAP_FAILED ? nullptr : static_cast<std::byte*>(mapped);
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
