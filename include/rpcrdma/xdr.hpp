#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "rpcrdma/buffer.hpp"
#include "rpcrdma/export.hpp"
#include "rpcrdma/message.hpp"

namespace rpcrdma {

/// `size` rounded up to XDR's four-byte unit (RFC 4506 §3).
constexpr std::size_t xdr_padded(std::size_t size) noexcept { return (size + 3) & ~std::size_t{3}; }

/// Builds a message. Each variable-length item must be smaller than 4 GiB. One thread at a time.
class RPCRDMA_EXPORT XdrWriter {
 public:
  void put_u32(std::uint32_t value);
  void put_u64(std::uint64_t value);
  void put_bool(bool value) { put_u32(value ? 1 : 0); }
  void put_fixed(std::span<const std::byte> bytes);
  void put_opaque(std::span<const std::byte> bytes);
  void put_string(std::string_view text);

  /// A DDP-eligible opaque, which may travel by RDMA Read or Write. It is not copied. Both ends
  /// must agree on which items these are (for NFS, RFC 8267), and the reader takes them with
  /// get_bulk.
  void put_bulk(Buffer data);

  /// Bytes in the stream so far, bulk items not counted.
  std::size_t size() const noexcept { return used_; }

  /// Hands over the message and leaves the writer empty.
  Message finish();

 private:
  std::byte* extend(std::size_t size);

  Buffer stream_;
  std::size_t used_ = 0;
  std::vector<BulkItem> bulk_;
};

/// Decodes a message that may be hostile. It never allocates, and never reads out of bounds.
///
/// Failure is sticky: after the first short or oversized item, every getter returns zero or empty,
/// so decode a whole structure and test ok() once. The message must outlive the reader and every
/// view that it returns. One thread at a time.
class RPCRDMA_EXPORT XdrReader {
 public:
  explicit XdrReader(const Message& message) noexcept;
  explicit XdrReader(Message&&) = delete;
  explicit XdrReader(std::span<const std::byte> stream) noexcept : stream_(stream) {}

  std::uint32_t get_u32() noexcept;
  std::uint64_t get_u64() noexcept;
  bool get_bool() noexcept;
  std::span<const std::byte> get_fixed(std::size_t size) noexcept;
  std::span<const std::byte> get_opaque(std::size_t max_size) noexcept;
  std::string_view get_string(std::size_t max_size) noexcept;

  /// An opaque written with put_bulk, whichever way it travelled. It shares the message's memory.
  /// Only a reader of a Message can return one.
  Buffer get_bulk(std::size_t max_size) noexcept;

  /// As get_bulk, but the bytes are always at the start of `destination`, whose size is the limit.
  /// They are copied unless they arrived there: see Call::bulk_destination.
  Buffer get_bulk_into(const Buffer& destination) noexcept;

  /// Marks the message as bad, for a fault that only the caller can see.
  void fail() noexcept { ok_ = false; }
  bool ok() const noexcept { return ok_; }

  std::size_t offset() const noexcept { return offset_; }
  std::size_t remaining() const noexcept { return stream_.size() - offset_; }

 private:
  const BulkItem* next_bulk() const noexcept;

  const Message* message_ = nullptr;
  std::span<const std::byte> stream_;
  std::size_t offset_ = 0;
  std::size_t bulk_taken_ = 0;
  bool ok_ = true;
};

}  // namespace rpcrdma
