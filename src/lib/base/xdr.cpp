#include "rpcrdma/xdr.hpp"

#include <endian.h>

#include <algorithm>
#include <cstring>

namespace rpcrdma {
namespace {

/// Most messages fit, so most writers allocate once.
constexpr std::size_t kFirstCapacity = 256;

}  // namespace

std::byte* XdrWriter::extend(std::size_t size) {
  if (size > stream_.size() - used_) {
    Buffer larger = Buffer::allocate(std::max({used_ + size, 2 * stream_.size(), kFirstCapacity}));
    std::copy_n(stream_.data(), used_, larger.data());
    stream_ = std::move(larger);
  }
  return stream_.data() + std::exchange(used_, used_ + size);
}

void XdrWriter::put_u32(std::uint32_t value) {
  const std::uint32_t wire = htobe32(value);
  std::memcpy(extend(sizeof wire), &wire, sizeof wire);
}

void XdrWriter::put_u64(std::uint64_t value) {
  const std::uint64_t wire = htobe64(value);
  std::memcpy(extend(sizeof wire), &wire, sizeof wire);
}

void XdrWriter::put_fixed(std::span<const std::byte> bytes) {
  const std::size_t padded = xdr_padded(bytes.size());
  std::byte* padding = std::copy_n(bytes.data(), bytes.size(), extend(padded));
  std::fill_n(padding, padded - bytes.size(), std::byte{0});
}

void XdrWriter::put_opaque(std::span<const std::byte> bytes) {
  put_u32(static_cast<std::uint32_t>(bytes.size()));
  put_fixed(bytes);
}

void XdrWriter::put_string(std::string_view text) { put_opaque(std::as_bytes(std::span(text))); }

void XdrWriter::put_bulk(Buffer data) {
  put_u32(static_cast<std::uint32_t>(data.size()));
  bulk_.push_back({used_, std::move(data)});
}

Message XdrWriter::finish() {
  return {std::exchange(stream_, {}).slice(0, std::exchange(used_, 0)), std::exchange(bulk_, {})};
}

XdrReader::XdrReader(const Message& message) noexcept
    : message_(&message), stream_(message.stream.bytes()) {}

const BulkItem* XdrReader::next_bulk() const noexcept {
  const bool any_left = message_ != nullptr && bulk_taken_ < message_->bulk.size();
  return any_left ? &message_->bulk[bulk_taken_] : nullptr;
}

std::span<const std::byte> XdrReader::get_fixed(std::size_t size) noexcept {
  // Reading on past a bulk item would take later fields for its bytes: the peer put something in a
  // chunk that may not travel in one (RFC 8166 §6.1).
  const BulkItem* item = next_bulk();
  const std::size_t end = std::min(
      stream_.size(), item != nullptr ? item->position.value_or(stream_.size()) : stream_.size());
  ok_ = ok_ && offset_ <= end && size <= end - offset_ && xdr_padded(size) <= end - offset_;
  if (!ok_) {
    return {};
  }
  return stream_.subspan(std::exchange(offset_, offset_ + xdr_padded(size)), size);
}

std::uint32_t XdrReader::get_u32() noexcept {
  std::uint32_t wire = 0;
  if (const auto bytes = get_fixed(sizeof wire); ok_) {
    std::memcpy(&wire, bytes.data(), sizeof wire);
  }
  return be32toh(wire);
}

std::uint64_t XdrReader::get_u64() noexcept {
  std::uint64_t wire = 0;
  if (const auto bytes = get_fixed(sizeof wire); ok_) {
    std::memcpy(&wire, bytes.data(), sizeof wire);
  }
  return be64toh(wire);
}

bool XdrReader::get_bool() noexcept {
  const std::uint32_t value = get_u32();
  ok_ = ok_ && value <= 1;
  return value == 1;
}

std::span<const std::byte> XdrReader::get_opaque(std::size_t max_size) noexcept {
  const std::size_t size = get_u32();
  ok_ = ok_ && size <= max_size;
  return get_fixed(size);
}

std::string_view XdrReader::get_string(std::size_t max_size) noexcept {
  const auto bytes = get_opaque(max_size);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

Buffer XdrReader::get_bulk(std::size_t max_size) noexcept {
  const std::size_t size = get_u32();
  ok_ = ok_ && size <= max_size && message_ != nullptr;
  if (!ok_) {
    return {};
  }
  if (const BulkItem* item = next_bulk();
      item != nullptr && item->position.value_or(offset_) == offset_) {
    ++bulk_taken_;
    // A sender may put the padding in the chunk too (RFC 8166 §3.4.5).
    ok_ = item->data.size() == size || item->data.size() == xdr_padded(size);
    return ok_ ? item->data.slice(0, size) : Buffer();
  }
  const std::size_t start = offset_;
  get_fixed(size);
  return ok_ ? message_->stream.slice(start, size) : Buffer();
}

Buffer XdrReader::get_bulk_into(const Buffer& destination) noexcept {
  const Buffer data = get_bulk(destination.size());
  if (data.data() != destination.data()) {
    std::ranges::copy(data.bytes(), destination.data());
  }
  return destination.slice(0, data.size());
}

}  // namespace rpcrdma
