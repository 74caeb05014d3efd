#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "lib/base/recycling.hpp"
#include "rpcrdma/buffer.hpp"

namespace rpcrdma::transport {

/// The word before each fragment: its length, and a flag on a record's last (RFC 5531 §11).
using RecordMark = std::array<std::byte, 4>;

RecordMark mark_whole_record(std::size_t size);

struct Record {
  /// Enough to tell whose call or reply it is.
  static constexpr std::size_t kHeadSize = 8;

  Buffer bytes;
  bool is_oversized = false;  ///< Then `bytes` is only its head, and the rest is skipped.
};

using Records = RecycledVector<Record>;

/// Joins a byte stream's fragments into records, however the bytes are cut up.
class RecordReader {
 public:
  /// The limit must be at least Record::kHeadSize.
  explicit RecordReader(std::size_t max_record_size) : max_record_size_(max_record_size) {}

  /// Where the rest of the current fragment belongs, so that a large one can be read into place.
  /// Until this is called, a record has memory only in proportion to the bytes that have come.
  std::span<std::byte> room();

  /// The most memory that the record under way can come to need, or 0 if none is.
  std::size_t unfinished_size() const;

  /// How much of it has come.
  std::size_t received_size() const { return filled_; }

  /// Takes `in_place` bytes that were put in room(), and then `bytes`, and adds the records that
  /// they complete to `records`. An oversized one is added as soon as its head is known.
  void consume(std::size_t in_place, std::span<const std::byte> bytes, Records& records);

 private:
  enum class Mode : std::uint8_t { whole, head_only, skipping };

  void take_whole_records(std::span<const std::byte>& bytes, Records& records) const;
  void begin_fragment();
  std::span<std::byte> room_for(std::size_t length);
  void resize(std::size_t size);
  Buffer take_record();

  std::size_t max_record_size_;
  RecordMark mark_{};
  std::size_t mark_filled_ = 0;
  Buffer record_;
  std::size_t filled_ = 0;
  std::size_t fragment_left_ = 0;
  bool last_fragment_ = false;
  Mode mode_ = Mode::whole;
};

}  // namespace rpcrdma::transport
