#include "lib/transport/tcp/record_reader.hpp"

#include <endian.h>

#include <algorithm>
#include <bit>

#include "rpcrdma/xdr.hpp"

namespace rpcrdma::transport {
namespace {

constexpr std::uint32_t kLastFragment = 0x8000'0000;

}  // namespace

RecordMark mark_whole_record(std::size_t size) {
  return std::bit_cast<RecordMark>(htobe32(kLastFragment | static_cast<std::uint32_t>(size)));
}

std::span<std::byte> RecordReader::room() { return room_for(fragment_left_); }

std::size_t RecordReader::unfinished_size() const {
  if (mode_ != Mode::whole || (filled_ == 0 && fragment_left_ == 0)) {
    return 0;
  }
  return last_fragment_ ? filled_ + fragment_left_ : max_record_size_;
}

std::span<std::byte> RecordReader::room_for(std::size_t length) {
  length = std::min(length, fragment_left_);
  if (const std::size_t needed = filled_ + length;
      mode_ == Mode::whole && needed > record_.size()) {
    // Doubling keeps a record that comes in many small parts from being copied once for each.
    resize(std::min(2 * needed, unfinished_size()));
  }
  const std::span<std::byte> unfilled = record_.bytes().subspan(filled_);
  return unfilled.first(std::min(unfilled.size(), length));
}

void RecordReader::consume(std::size_t in_place, std::span<const std::byte> bytes,
                           Records& records) {
  const auto take_into = [&bytes](std::span<std::byte> destination) {
    const std::size_t length = std::min(bytes.size(), destination.size());
    std::copy_n(bytes.data(), length, destination.data());
    bytes = bytes.subspan(length);
    return length;
  };
  do {
    if (mark_filled_ == 0 && filled_ == 0 && mode_ == Mode::whole) {
      take_whole_records(bytes, records);
    }
    if (mark_filled_ < mark_.size()) {
      mark_filled_ += take_into(std::span(mark_).subspan(mark_filled_));
      if (mark_filled_ < mark_.size()) {
        break;
      }
      begin_fragment();
    }
    if (mode_ == Mode::skipping) {
      const std::size_t length = std::min(bytes.size(), fragment_left_);
      bytes = bytes.subspan(length);
      fragment_left_ -= length;
    } else {
      const std::size_t length =
          in_place > 0 ? std::exchange(in_place, 0) : take_into(room_for(bytes.size()));
      filled_ += length;
      fragment_left_ -= length;
    }
    if (mode_ == Mode::head_only && filled_ == Record::kHeadSize) {
      records.push_back({take_record(), true});
      mode_ = Mode::skipping;
    }
    if (fragment_left_ == 0) {
      mark_filled_ = 0;
      if (last_fragment_ && std::exchange(mode_, Mode::whole) == Mode::whole) {
        records.push_back({take_record()});
      }
    }
  } while (!bytes.empty());
}

/// The usual case: records of one fragment each, which have come whole.
void RecordReader::take_whole_records(std::span<const std::byte>& bytes, Records& records) const {
  while (bytes.size() >= mark_.size()) {
    const auto word = detail::load_word<std::uint32_t>(bytes.data());
    const std::size_t size = word & ~kLastFragment;
    if ((word & kLastFragment) == 0 ||
        size > std::min(bytes.size() - mark_.size(), max_record_size_)) {
      return;
    }
    records.push_back({Buffer::copy_of(bytes.subspan(mark_.size(), size))});
    bytes = bytes.subspan(mark_.size() + size);
  }
}

void RecordReader::begin_fragment() {
  const std::uint32_t word = be32toh(std::bit_cast<std::uint32_t>(mark_));
  last_fragment_ = (word & kLastFragment) != 0;
  fragment_left_ = word & ~kLastFragment;
  if (mode_ == Mode::whole && fragment_left_ > max_record_size_ - filled_) {
    mode_ = Mode::head_only;
    resize(Record::kHeadSize);
  }
}

void RecordReader::resize(std::size_t size) {
  Buffer resized = Buffer::allocate(size);
  filled_ = std::min(filled_, size);
  std::copy_n(record_.data(), filled_, resized.data());
  record_ = std::move(resized);
}

Buffer RecordReader::take_record() {
  record_.narrow(0, std::exchange(filled_, 0));
  return std::move(record_);
}

}  // namespace rpcrdma::transport
