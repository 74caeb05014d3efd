#include "rpcrdma/buffer.hpp"

#include <algorithm>
#include <new>

#include "base/storage.hpp"

namespace rpcrdma {
namespace {

/// Sits in front of its bytes, so that a buffer costs one allocation.
class HeapStorage final : public detail::Storage {
 public:
  static Buffer allocate(std::size_t size) {
    auto* block = static_cast<std::byte*>(::operator new(sizeof(HeapStorage) + size));
    return (new (block) HeapStorage)->lend({block + sizeof(HeapStorage), size});
  }

 private:
  ~HeapStorage() override = default;

  void release() noexcept override {
    void* block = this;
    this->~HeapStorage();
    ::operator delete(block);
  }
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
  return (new WrappedStorage(std::move(on_released)))->lend(bytes);
}

Buffer Buffer::allocate(std::size_t size) {
  return size == 0 ? Buffer() : HeapStorage::allocate(size);
}

Buffer Buffer::copy_of(std::span<const std::byte> bytes) {
  Buffer copy = allocate(bytes.size());
  std::ranges::copy(bytes, copy.data());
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
  return storage_->lend(bytes_.subspan(offset, std::min(length, size() - offset)));
}

}  // namespace rpcrdma
