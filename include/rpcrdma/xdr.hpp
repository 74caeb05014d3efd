#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "rpcrdma/buffer.hpp"
#include "rpcrdma/export.hpp"
#include "rpcrdma/message.hpp"

namespace rpcrdma {

namespace detail {

/// Converts between host and network byte order, either way.
template <typename Word>
constexpr Word big_endian(Word word) noexcept {
  if constexpr (std::endian::native == std::endian::big) {
    return word;
  } else if constexpr (sizeof word == 4) {
    return __builtin_bswap32(word);
  } else {
    return __builtin_bswap64(word);
  }
}

template <typename Word>
void store_word(std::byte* where, Word word) noexcept {
  word = big_endian(word);
  std::memcpy(where, &word, sizeof word);
}

template <typename Word>
Word load_word(const std::byte* where) noexcept {
  Word word = 0;
  std::memcpy(&word, where, sizeof word);
  return big_endian(word);
}

}  // namespace detail

/// Builds a message. Each variable-length item must be smaller than 4 GiB. One thread at a time.
class RPCRDMA_EXPORT XdrWriter {
 public:
  void put_u32(std::uint32_t value) { detail::store_word(extend(sizeof value), value); }
  void put_u64(std::uint64_t value) { detail::store_word(extend(sizeof value), value); }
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
  Message finish() {
    stream_.narrow(0, std::exchange(used_, 0));
    return {std::move(stream_), std::move(bulk_)};
  }

 private:
  std::byte* extend(std::size_t size) {
    if (size > stream_.size() - used_) [[unlikely]] {
      grow(size);
    }
    return stream_.data() + std::exchange(used_, used_ + size);
  }
  void grow(std::size_t size);

  Buffer stream_;
  std::size_t used_ = 0;
  BulkItems bulk_;
};

/// Decodes a message that may be hostile. It never allocates, and never reads out of bounds.
///
/// Failure is sticky: after the first short or oversized item, every getter returns zero or empty,
/// so decode a whole structure and test ok() once. The message must outlive the reader and every
/// view that it returns. One thread at a time.
class RPCRDMA_EXPORT XdrReader {
 public:
  explicit XdrReader(const Message& message) noexcept
      : message_(&message), stream_(message.stream.bytes()), limit_(stream_.size()) {
    if (!message.bulk.empty()) {
      find_limit();
    }
  }
  explicit XdrReader(Message&&) = delete;
  explicit XdrReader(std::span<const std::byte> stream) noexcept
      : stream_(stream), limit_(stream.size()) {}

  std::uint32_t get_u32() noexcept { return get_word<std::uint32_t>(); }
  std::uint64_t get_u64() noexcept { return get_word<std::uint64_t>(); }
  bool get_bool() noexcept {
    const std::uint32_t value = get_u32();
    if (value > 1) {
      fail();
    }
    return value == 1;
  }
  std::span<const std::byte> get_fixed(std::size_t size) noexcept {
    if (size > ((limit_ - offset_) & ~std::size_t{3}) || !ok_) [[unlikely]] {
      fail();
      return {};
    }
    return {stream_.data() + std::exchange(offset_, offset_ + xdr_padded(size)), size};
  }
  std::span<const std::byte> get_opaque(std::size_t max_size) noexcept {
    const std::size_t size = get_u32();
    if (size > max_size) {
      fail();
    }
    return get_fixed(size);
  }
  std::string_view get_string(std::size_t max_size) noexcept {
    const std::span<const std::byte> bytes = get_opaque(max_size);
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }

  /// An opaque written with put_bulk, whichever way it travelled. It shares the message's memory.
  /// Only a reader of a Message can return one.
  Buffer get_bulk(std::size_t max_size) noexcept;

  /// As get_bulk, but the bytes are always at the start of `destination`, whose size is the limit.
  /// They are copied unless they arrived there: see Call::bulk_destination.
  Buffer get_bulk_into(const Buffer& destination) noexcept;

  /// Marks the message as bad, for a fault that only the caller can see.
  void fail() noexcept {
    ok_ = false;
    limit_ = offset_;
  }
  bool ok() const noexcept { return ok_; }

  std::size_t offset() const noexcept { return offset_; }
  std::size_t remaining() const noexcept { return stream_.size() - offset_; }

 private:
  template <typename Word>
  Word get_word() noexcept {
    if (limit_ - offset_ < sizeof(Word)) [[unlikely]] {
      fail();
      return 0;
    }
    return detail::load_word<Word>(stream_.data() + std::exchange(offset_, offset_ + sizeof(Word)));
  }

  const BulkItem* next_bulk() const noexcept;
  void find_limit() noexcept;

  const Message* message_ = nullptr;
  std::span<const std::byte> stream_;
  std::size_t offset_ = 0;
  std::size_t limit_;  ///< Where reading must stop. Never before the offset.
  std::size_t bulk_taken_ = 0;
  bool ok_ = true;
};

}  // namespace rpcrdma
