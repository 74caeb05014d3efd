#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "rpcrdma/buffer.hpp"

namespace rpcrdma::detail {

/// What keeps a Buffer's bytes alive: the heap, or a pool of registered memory.
class Storage {
 public:
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  /// A new owner of `bytes`, which this storage keeps alive.
  Buffer lend(std::span<std::byte> bytes) noexcept {
    owners_.fetch_add(1, std::memory_order_relaxed);
    Buffer buffer;
    buffer.storage_ = this;
    buffer.bytes_ = bytes;
    return buffer;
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

 private:
  std::atomic<std::uint32_t> owners_ = 0;
};

}  // namespace rpcrdma::detail
