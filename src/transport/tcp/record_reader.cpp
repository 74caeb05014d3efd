#include "transport/tcp/record_reader.hpp"

#include <endian.h>

#include <algorithm>
#include <bit>

namespace rpcrdma::transport {
namespace {

constexpr std::uint32_t kLastFragment = 0x8000'0000;

}  // namespace

RecordMark mark_whole_record(std::size_t size) {
  return std::bit_cast<RecordMark>(htobe32(kLastFragment | static_cast<std::uint32_t>(size)));
}

bool RecordReader::consume(std::size_t in_place, std::span<const std::byte> bytes,
                           std::vector<Buffer>& records) {
  const auto take_into = [&bytes](std::span<std::byte> destination) {
    const std::size_t length = std::min(bytes.size(), destination.size());
    std::copy_n(bytes.data(), length, destination.data());
    bytes = bytes.subspan(length);
    return length;
  };
  while (!oversized_) {
    if (mark_filled_ < mark_.size()) {
      mark_filled_ += take_into(std::span(mark_).subspan(mark_filled_));
      if (mark_filled_ < mark_.size()) {
        break;
      }
      begin_fragment();
      continue;
    }
    const std::size_t length = in_place > 0 ? std::exchange(in_place, 0) : take_into(room());
    filled_ += length;
    fragment_left_ -= length;
    if (fragment_left_ == 0) {
      mark_filled_ = 0;
      if (last_fragment_) {
        records.push_back(std::exchange(record_, {}).slice(0, std::exchange(filled_, 0)));
      }
    } else if (bytes.empty()) {
      break;
    }
  }
  return !oversized_;
}

void RecordReader::begin_fragment() {
  const std::uint32_t word = be32toh(std::bit_cast<std::uint32_t>(mark_));
  const std::size_t length = word & ~kLastFragment;
  if (length > max_record_size_ - filled_) {
    oversized_ = true;
    return;
  }
  last_fragment_ = (word & kLastFragment) != 0;
  fragment_left_ = length;
  if (const std::size_t needed = filled_ + length; needed > record_.size()) {
    // Doubling keeps a record of many small fragments from being copied once for each.
    Buffer larger =
        Buffer::allocate(last_fragment_ ? needed : std::min(2 * needed, max_record_size_));
    std::copy_n(record_.data(), filled_, larger.data());
    record_ = std::move(larger);
  }
}

}  // namespace rpcrdma::transport
