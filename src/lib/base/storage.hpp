#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "rpcrdma/buffer.hpp"

namespace rpcrdma::detail {

/// The range that one call of registered() covered. Weak pointers to it expire when that memory is
/// released, so a cached MR is never mistaken for the MR of new memory at the same address.
using RegisteredRange = std::shared_ptr<const std::span<std::byte>>;

/// What keeps a Buffer's bytes alive: the heap, or a pool of registered memory.
class Storage {
 public:
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  /// A new owner of `bytes`, which this storage keeps alive.
  Buffer make_buffer(std::span<std::byte> bytes) noexcept {
    owners_.fetch_add(1, std::memory_order_relaxed);
    Buffer buffer;
    buffer.storage_ = this;
    buffer.bytes_ = bytes;
    return buffer;
  }

  /// Null unless the buffer is, or is a slice of, one that registered() returned.
  static RegisteredRange registered_range_of(const Buffer& buffer) noexcept {
    return buffer.storage_ != nullptr ? buffer.storage_->registered_range() : nullptr;
  }

  void drop_owner() noexcept {
    if (owners_.fetch_sub(1, std::memory_order_acq_rel) == 1) {
      release();
    }
  }

 protected:
  Storage() = default;
  virtual ~Storage() = default;

  /// Frees the bytes and this object, on whichever thread let go last.
  virtual void release() noexcept = 0;

  virtual RegisteredRange registered_range() const noexcept { return nullptr; }

 private:
  std::atomic<std::uint32_t> owners_ = 0;
};

}  // namespace rpcrdma::detail
