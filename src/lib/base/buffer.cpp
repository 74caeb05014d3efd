#include "rpcrdma/buffer.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <new>

#include "lib/base/storage.hpp"

namespace rpcrdma {
namespace {

/// Freed blocks for messages of about 1 MiB, the usual size of bulk data. malloc would give their
/// pages back to the system, and then each use would cost 256 page faults.
class SpareBlocks {
 public:
  static constexpr std::size_t kSize = (1024 + 8) * std::size_t{1024};

  static bool fit(std::size_t size) { return kKept > 0 && size > kSize / 2 && size <= kSize; }

  void* take() {
    for (std::atomic<void*>& spare : blocks_) {
      if (void* block = spare.exchange(nullptr)) {
        return block;
      }
    }
    return ::operator new(kSize);
  }

  void give(void* block) noexcept {
    for (std::atomic<void*>& spare : blocks_) {
      if (void* none = nullptr; spare.compare_exchange_strong(none, block)) {
        return;
      }
    }
    ::operator delete(block);
  }

 private:
#ifdef __SANITIZE_ADDRESS__
  static constexpr std::size_t kKept = 0;  // Reuse would hide a stray access.
#else
  static constexpr std::size_t kKept = 8;
#endif

  std::array<std::atomic<void*>, kKept> blocks_{};
};

constinit SpareBlocks spare_blocks;

/// Lies in front of its bytes in one block, so that a buffer costs one allocation.
class HeapStorage final : public detail::Storage {
 public:
  static Buffer allocate(std::size_t size) {
    const std::size_t total = sizeof(HeapStorage) + size;
    const bool is_spare = SpareBlocks::fit(total);
    auto* block = static_cast<std::byte*>(is_spare ? spare_blocks.take() : ::operator new(total));
    return (new (block) HeapStorage(is_spare))->make_buffer({block + sizeof(HeapStorage), size});
  }

 private:
  explicit HeapStorage(bool is_spare) : is_spare_(is_spare) {}
  ~HeapStorage() override = default;

  void release() noexcept override {
    void* block = this;
    const bool is_spare = is_spare_;
    this->~HeapStorage();
    if (is_spare) {
      spare_blocks.give(block);
    } else {
      ::operator delete(block);
    }
  }

  bool is_spare_;
};

class WrappedStorage final : public detail::Storage {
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
  return (new WrappedStorage(std::move(on_released)))->make_buffer(bytes);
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

Buffer& Buffer::operator=(Buffer&& other) noexcept {
  Buffer taken(std::move(other));
  std::swap(storage_, taken.storage_);
  std::swap(bytes_, taken.bytes_);
  return *this;
}

Buffer::~Buffer() {
  if (storage_ != nullptr) {
    storage_->drop_owner();
  }
}

Buffer Buffer::slice(std::size_t offset, std::size_t length) const noexcept {
  if (offset >= size() || length == 0) {
    return {};
  }
  return storage_->make_buffer(bytes_.subspan(offset, std::min(length, size() - offset)));
}

}  // namespace rpcrdma
