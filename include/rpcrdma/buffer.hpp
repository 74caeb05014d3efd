#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "rpcrdma/export.hpp"
#include "rpcrdma/function.hpp"

namespace rpcrdma {

namespace detail {
class Storage;

/// The part of a Storage that inline code needs.
struct ShareCount {
  std::atomic<std::uint32_t> owners = 0;
};
}  // namespace detail

/// A range of bytes, with a counted reference (a "share") to the storage that holds them.
///
/// Any thread may use or destroy a buffer, and it may outlive the client, server and loop that it
/// came from. Shares see the same bytes, so do not change a buffer once it is part of a message.
class RPCRDMA_EXPORT Buffer {
 public:
  /// Ordinary memory with unspecified contents.
  static Buffer allocate(std::size_t size);
  static Buffer copy_of(std::span<const std::byte> bytes);

  /// Wraps the caller's own memory without copying it. The memory must stay valid until
  /// `on_released` runs, on the thread that drops the last share. A loop may hold a share until its
  /// next turn, or until it is destroyed.
  static Buffer wrap(std::span<std::byte> bytes, Task on_released);

  Buffer() = default;
  Buffer(Buffer&& other) noexcept
      : storage_(std::exchange(other.storage_, nullptr)), bytes_(std::exchange(other.bytes_, {})) {}
  Buffer& operator=(Buffer&& other) noexcept {
    detail::ShareCount* taken = std::exchange(other.storage_, nullptr);
    bytes_ = std::exchange(other.bytes_, {});
    if (detail::ShareCount* dropped = std::exchange(storage_, taken)) {
      drop(dropped);
    }
    return *this;
  }
  ~Buffer() {
    if (storage_ != nullptr) {
      drop(storage_);
    }
  }

  std::byte* data() const noexcept { return bytes_.data(); }
  std::size_t size() const noexcept { return bytes_.size(); }
  bool empty() const noexcept { return bytes_.empty(); }
  std::span<std::byte> bytes() const noexcept { return bytes_; }

  /// Another owner of the same bytes.
  Buffer share() const noexcept { return slice(0, size()); }

  /// Another owner of some of the bytes. The range is cut down to what the buffer holds.
  Buffer slice(std::size_t offset, std::size_t length) const noexcept {
    Buffer part;
    if (offset < size() && length != 0) {
      storage_->owners.fetch_add(1, std::memory_order_relaxed);
      part.storage_ = storage_;
      part.bytes_ = bytes_.subspan(offset, std::min(length, size() - offset));
    }
    return part;
  }

  /// Becomes its own slice(), without the cost of another share.
  void narrow(std::size_t offset, std::size_t length) noexcept {
    if (offset < size() && length != 0) {
      bytes_ = bytes_.subspan(offset, std::min(length, size() - offset));
    } else {
      *this = Buffer();
    }
  }

 private:
  friend class detail::Storage;

  static void drop(detail::ShareCount* storage) noexcept;

  detail::ShareCount* storage_ = nullptr;
  std::span<std::byte> bytes_;
};

}  // namespace rpcrdma
