#include "rpcrdma/buffer.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <new>

#include "lib/base/recycling.hpp"
#include "lib/base/storage.hpp"

namespace rpcrdma {
namespace {

/// Freed blocks for messages of about 1 MiB, the usual size of bulk data. malloc would give their
/// pages back to the system, and then each use would cost 256 page faults.
class SpareBlocks {
 public:
  static constexpr std::size_t kSize = (1024 + 8) * std::size_t{1024};

  static bool fit(std::size_t size) { return kReusesMemory && size > kSize / 2 && size <= kSize; }

  [[gnu::noinline]] void* take() {
    for (std::atomic<void*>& spare : blocks_) {
      if (void* block = spare.exchange(nullptr)) {
        return block;
      }
    }
    return ::operator new(kSize);
  }

  [[gnu::noinline]] void give(void* block) noexcept {
    for (std::atomic<void*>& spare : blocks_) {
      if (void* none = nullptr; spare.compare_exchange_strong(none, block)) {
        return;
      }
    }
    ::operator delete(block);
  }

 private:
  static constexpr std::size_t kKept = 8;

  std::array<std::atomic<void*>, kKept> blocks_{};
};

constinit SpareBlocks spare_blocks;

/// Lies in front of its bytes in one block, so that a buffer costs one allocation.
class HeapStorage final : public detail::Storage {
 public:
  static Buffer allocate(std::size_t size) {
    const std::size_t total = sizeof(HeapStorage) + size;
    auto* block = static_cast<std::byte*>(SpareBlocks::fit(total) ? spare_blocks.take()
                                                                  : detail::allocate_block(total));
    return (new (block) HeapStorage(total))->make_first_buffer({block + sizeof(HeapStorage), size});
  }

 private:
  explicit HeapStorage(std::size_t total) : total_(total) {}
  ~HeapStorage() override = default;

  void release() noexcept override {
    void* block = this;
    const std::size_t total = total_;
    this->~HeapStorage();
    if (SpareBlocks::fit(total)) {
      spare_blocks.give(block);
    } else {
      detail::free_block(block, total);
    }
  }

  std::size_t total_;
};

class WrappedStorage final : public detail::Storage, public detail::Recycled {
 public:
  explicit WrappedStorage(Task on_released) : on_released_(std::move(on_released)) {}

 private:
  ~WrappedStorage() override = default;

  void release() noexcept override {
    if (on_released_) {
      on_released_();
    }
    delete this;
  }

  Task on_released_;
};

}  // namespace

Buffer Buffer::wrap(std::span<std::byte> bytes, Task on_released) {
  return (new WrappedStorage(std::move(on_released)))->make_first_buffer(bytes);
}

Buffer Buffer::allocate(std::size_t size) {
  if (size > PTRDIFF_MAX) {
    throw std::bad_alloc();  // Adding the block's header could wrap around.
  }
  return size == 0 ? Buffer() : HeapStorage::allocate(size);
}

Buffer Buffer::copy_of(std::span<const std::byte> bytes) {
  Buffer copy = allocate(bytes.size());
  // Not std::ranges::copy, which in GCC 12 moves constant bytes one at a time.
  std::copy_n(bytes.data(), bytes.size(), copy.data());
  return copy;
}

void Buffer::drop(detail::ShareCount* storage) noexcept {
  static_cast<detail::Storage*>(storage)->drop_owner();
}

}  // namespace rpcrdma
