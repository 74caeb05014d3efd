#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "rpcrdma/buffer.hpp"

namespace rpcrdma::transport {

/// The word before each fragment: its length, and a flag on a record's last (RFC 5531 §11).
using RecordMark = std::array<std::byte, 4>;

RecordMark mark_whole_record(std::size_t size);

/// Joins a byte stream's fragments into records, however the bytes are cut up.
class RecordReader {
 public:
  explicit RecordReader(std::size_t max_record_size) : max_record_size_(max_record_size) {}

  /// Where the rest of the current fragment belongs, so that a large one can be read into place.
  std::span<std::byte> room() const { return record_.bytes().subspan(filled_, fragment_left_); }

  /// Takes `in_place` bytes that were put in room(), and then `bytes`, and adds the records that
  /// they complete to `records`. Returns false, for good, once a record is over the limit.
  [[nodiscard]] bool consume(std::size_t in_place, std::span<const std::byte> bytes,
                             std::vector<Buffer>& records);

 private:
  void begin_fragment();

  std::size_t max_record_size_;
  RecordMark mark_{};
  std::size_t mark_filled_ = 0;
  Buffer record_;
  std::size_t filled_ = 0;
  std::size_t fragment_left_ = 0;
  bool last_fragment_ = false;
  bool oversized_ = false;
};

}  // namespace rpcrdma::transport
