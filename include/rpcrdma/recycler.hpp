#pragma once

// The library's own allocator for the small blocks that every call needs. Each thread keeps a
// bounded cache of freed blocks by size class, so a warm thread does not call malloc. Any thread
// may free a block.

#include <cstddef>
#include <new>

#include "rpcrdma/export.hpp"

namespace rpcrdma::detail {

/// As operator new. Sizes over 8 KiB go straight to it.
RPCRDMA_EXPORT void* allocate_block(std::size_t size);

/// `size` must be what the block was allocated with.
RPCRDMA_EXPORT void free_block(void* block, std::size_t size) noexcept;

/// A base for classes whose objects come from the recycler.
struct Recycled {
  static void* operator new(std::size_t size) { return allocate_block(size); }
  static void operator delete(void* block, std::size_t size) noexcept { free_block(block, size); }

  static void* operator new(std::size_t size, std::align_val_t alignment) {
    return ::operator new(size, alignment);
  }
  static void operator delete(void* block, std::align_val_t alignment) noexcept {
    ::operator delete(block, alignment);
  }
};

template <typename Element>
struct RecyclingAllocator {
  using value_type = Element;

  RecyclingAllocator() = default;
  template <typename Other>
  RecyclingAllocator(const RecyclingAllocator<Other>& /*other*/) noexcept {}

  Element* allocate(std::size_t count) {
    static_assert(alignof(Element) <= alignof(std::max_align_t));
    return static_cast<Element*>(allocate_block(bytes_for(count)));
  }
  void deallocate(Element* block, std::size_t count) noexcept {
    free_block(static_cast<void*>(block), bytes_for(count));
  }

  bool operator==(const RecyclingAllocator&) const = default;

 private:
  static std::size_t bytes_for(std::size_t count) noexcept {
    return count * sizeof(Element);  // NOLINT(bugprone-sizeof-expression): it may be a pointer.
  }
};

}  // namespace rpcrdma::detail
