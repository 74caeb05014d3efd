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
class Storage : public ShareCount {
 public:
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  /// A new owner of `bytes`, which this storage keeps alive.
  Buffer make_buffer(std::span<std::byte> bytes) noexcept {
    owners.fetch_add(1, std::memory_order_relaxed);
    return counted_buffer(bytes);
  }

  /// As make_buffer, and cheaper, for a storage that has no owner.
  Buffer make_first_buffer(std::span<std::byte> bytes) noexcept {
    owners.store(1, std::memory_order_relaxed);
    return counted_buffer(bytes);
  }

  /// Null unless the buffer is, or is a slice of, one that registered() returned.
  static RegisteredRange registered_range_of(const Buffer& buffer) noexcept {
    const auto* storage = static_cast<const Storage*>(buffer.storage_);
    return storage != nullptr ? storage->registered_range() : nullptr;
  }

  void drop_owner() noexcept {
    // Only an owner can make another, so the sole owner needs no locked instruction.
    if (owners.load(std::memory_order_acquire) == 1) {
      owners.store(0, std::memory_order_relaxed);
      release();
    } else if (owners.fetch_sub(1, std::memory_order_acq_rel) == 1) {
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
  Buffer counted_buffer(std::span<std::byte> bytes) noexcept {
    Buffer buffer;
    buffer.storage_ = this;
    buffer.bytes_ = bytes;
    return buffer;
  }
};

}  // namespace rpcrdma::detail
