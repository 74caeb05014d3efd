#include "rpcrdma/xdr.hpp"

#include <algorithm>

#include "lib/base/pieces.hpp"

namespace rpcrdma {
namespace {

/// Most messages fit, so most writers allocate once. With its header, the block is 320 bytes.
constexpr std::size_t kFirstCapacity = 296;

}  // namespace

void XdrWriter::grow(std::size_t size) {
  Buffer larger = Buffer::allocate(std::max({used_ + size, 2 * stream_.size(), kFirstCapacity}));
  std::copy_n(stream_.data(), used_, larger.data());
  stream_ = std::move(larger);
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
  add_bulk(bulk_, used_, std::move(data));
}

const BulkItem* XdrReader::next_bulk() const noexcept {
  const bool any_left = message_ != nullptr && bulk_taken_ < message_->bulk.size();
  return any_left ? &message_->bulk[bulk_taken_] : nullptr;
}

/// Reading on past a bulk item would take later fields for its bytes: the peer put something in a
/// chunk that may not travel in one (RFC 8166 §6.1).
void XdrReader::find_limit() noexcept {
  const BulkItem* item = next_bulk();
  const std::size_t end = stream_.size();
  limit_ = std::clamp(item != nullptr ? item->position.value_or(end) : end, offset_, end);
}

Buffer XdrReader::get_bulk(std::size_t max_size) noexcept {
  const std::size_t size = get_u32();
  if (!ok_ || size > max_size || message_ == nullptr) {
    fail();
    return {};
  }
  if (const BulkItem* item = next_bulk();
      item != nullptr && item->position.value_or(offset_) == offset_) {
    ++bulk_taken_;
    // A sender may put the padding in the chunk too (RFC 8166 §3.4.5).
    if (item->data.size() != size && item->data.size() != xdr_padded(size)) {
      fail();
      return {};
    }
    find_limit();
    return item->data.slice(0, size);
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
