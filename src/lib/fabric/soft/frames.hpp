#pragma once

// The frames (FPDUs) of an established connection:
// RDMAP (RFC 5040) in DDP (RFC 5041) in MPA (RFC 5044).
// These are pure functions, and any bytes may be given to the decoder.
//
//   length (2) | header (14 to 46) | payload | pad to a multiple of 4 | CRC (4, even when unused)

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "rpcrdma/result.hpp"

namespace rpcrdma::fabric::soft {

/// The most payload that we put in one frame. With any header it is within RFC 5044's 64,768 bytes.
constexpr std::uint32_t kMaxPayload = 63 * 1024;

constexpr std::size_t kLengthSize = 2;
constexpr std::size_t kMaxHeaderSize = kLengthSize + 46;
constexpr std::size_t kCrcSize = 4;
constexpr std::size_t kMaxTrailerSize = 3 + kCrcSize;

/// The largest frame that a peer can send.
constexpr std::size_t kMaxFrameSize = 2 + 0xffff + kMaxTrailerSize;

enum class RdmapOpcode : std::uint8_t {
  write = 0,
  read_request = 1,
  read_response = 2,
  send = 3,
  send_invalidate = 4,
  send_solicited = 5,
  send_solicited_invalidate = 6,
  terminate = 7,
};

/// The cause that a Terminate gives: layer, error type and code (RFC 5040 section 4.8).
enum class TerminateCause : std::uint16_t {
  local_failure = 0x0000,
  invalid_stag = 0x0100,
  out_of_bounds = 0x0101,
  no_rights = 0x0102,
  foreign_stag = 0x0103,
  rdmap_version = 0x0205,
  unexpected_opcode = 0x0206,
  malformed = 0x0207,
  cannot_invalidate = 0x0209,
  invalid_sink_stag = 0x1100,
  sink_out_of_bounds = 0x1101,
  tagged_version = 0x1104,
  wrong_queue = 0x1201,
  no_buffer = 0x1202,
  invalid_msn = 0x1203,
  wrong_offset = 0x1204,
  too_long = 0x1205,
  untagged_version = 0x1206,
  bad_crc = 0x2002,
};

/// A noun phrase, for any value. It is for people only: siw lays the bits out differently.
[[gnu::noinline]] std::string describe(TerminateCause cause);

struct ReadRequest {
  std::uint32_t sink_stag = 0;
  std::uint64_t sink_offset = 0;
  std::uint32_t length = 0;
  std::uint32_t source_stag = 0;
  std::uint64_t source_offset = 0;

  bool operator==(const ReadRequest&) const = default;
};

struct FrameHeader {
  RdmapOpcode opcode = RdmapOpcode::send;
  bool last = true;  ///< DDP's Last flag: the frame ends its message.
  std::uint32_t payload_size = 0;
  std::uint32_t stag = 0;    ///< The target of a tagged payload, or what a Send invalidates.
  std::uint64_t offset = 0;  ///< The tagged offset (TO), or else the message offset (MO).
  std::uint32_t msn = 0;     ///< The message sequence number. Untagged only.
  ReadRequest read;          ///< Of a Read Request.
  TerminateCause cause{};    ///< Of a Terminate.

  bool operator==(const FrameHeader&) const = default;
};

constexpr bool is_tagged(RdmapOpcode opcode) {
  return opcode == RdmapOpcode::write || opcode == RdmapOpcode::read_response;
}

constexpr bool is_send(RdmapOpcode opcode) {
  return opcode >= RdmapOpcode::send && opcode <= RdmapOpcode::send_solicited_invalidate;
}

/// The bytes before the payload, the length field included.
constexpr std::size_t header_size(RdmapOpcode opcode) {
  switch (opcode) {
    case RdmapOpcode::read_request:
      return kMaxHeaderSize;
    case RdmapOpcode::terminate:
      return kLengthSize + 22;
    default:
      return kLengthSize + (is_tagged(opcode) ? 14 : 18);
  }
}

/// The bytes after the payload: pad and CRC. Every header is a multiple of 4.
constexpr std::size_t trailer_size(std::size_t payload_size) {
  return (4 - payload_size % 4) % 4 + kCrcSize;
}

/// Returns the part of `room` that it filled.
std::span<std::byte> encode(const FrameHeader& header, std::span<std::byte, kMaxHeaderSize> room);

/// Empty if `bytes` is still too short.
Result<std::optional<FrameHeader>, TerminateCause> decode_header(std::span<const std::byte> bytes);

/// The size of the whole frame that `bytes` begins, if its length field is there.
std::optional<std::size_t> frame_size(std::span<const std::byte> bytes);

/// The checksum of an FPDU.
class Crc32c {
 public:
  void add(std::span<const std::byte> bytes);

  /// As it goes on the wire.
  std::array<std::byte, kCrcSize> bytes() const;

 private:
  std::uint32_t state_ = 0xffffffff;
};

/// `frame` is exactly frame_size() long.
bool has_good_crc(std::span<const std::byte> frame);

}  // namespace rpcrdma::fabric::soft
