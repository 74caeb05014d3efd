#include "lib/fabric/soft/frames.hpp"

#include <fmt/core.h>
#include <isa-l/crc.h>

#include <algorithm>

#include "lib/fabric/soft/big_endian.hpp"

namespace rpcrdma::fabric::soft {
namespace {

constexpr std::size_t kControlSize = 2;

// DDP's control byte, then RDMAP's.
constexpr unsigned kTagged = 0x80;
constexpr unsigned kLast = 0x40;
constexpr unsigned kDdpVersionMask = 0x03;
constexpr unsigned kDdpVersion = 0x01;
constexpr unsigned kRdmapVersionMask = 0xc0;
constexpr unsigned kRdmapVersion = 0x40;
constexpr unsigned kRdmapOpcodeMask = 0x0f;

std::uint32_t queue_of(RdmapOpcode opcode) {
  switch (opcode) {
    case RdmapOpcode::read_request:
      return 1;
    case RdmapOpcode::terminate:
      return 2;
    default:
      return 0;
  }
}

Result<RdmapOpcode, TerminateCause> decode_control(unsigned ddp, unsigned rdmap) {
  const bool tagged = (ddp & kTagged) != 0;
  if ((ddp & kDdpVersionMask) != kDdpVersion) {
    return tagged ? TerminateCause::tagged_version : TerminateCause::untagged_version;
  }
  if ((rdmap & kRdmapVersionMask) != kRdmapVersion) {
    return TerminateCause::rdmap_version;
  }
  const auto opcode = static_cast<RdmapOpcode>(rdmap & kRdmapOpcodeMask);
  if (opcode > RdmapOpcode::terminate || is_tagged(opcode) != tagged) {
    return TerminateCause::unexpected_opcode;
  }
  return opcode;
}

// clang-format off
const char* name_of(TerminateCause cause) {
  switch (cause) {
    case TerminateCause::local_failure: return "a failure at its own end";
    case TerminateCause::invalid_stag:
    case TerminateCause::invalid_sink_stag: return "an unknown or revoked key";
    case TerminateCause::out_of_bounds:
    case TerminateCause::sink_out_of_bounds: return "an access out of bounds";
    case TerminateCause::no_rights: return "an access that the key does not allow";
    case TerminateCause::foreign_stag: return "a key of another connection";
    case TerminateCause::rdmap_version:
    case TerminateCause::tagged_version:
    case TerminateCause::untagged_version: return "an unknown protocol version";
    case TerminateCause::unexpected_opcode: return "an unexpected operation";
    case TerminateCause::malformed: return "a malformed frame";
    case TerminateCause::cannot_invalidate: return "a key that cannot be invalidated";
    case TerminateCause::wrong_queue: return "a wrong queue number";
    case TerminateCause::no_buffer: return "more Sends or Reads than there was room for";
    case TerminateCause::invalid_msn: return "a message out of sequence";
    case TerminateCause::wrong_offset: return "a segment out of sequence";
    case TerminateCause::too_long: return "a message too long for its receive";
    case TerminateCause::bad_crc: return "a bad CRC";
  }
  return nullptr;
}
// clang-format on

}  // namespace

std::string describe(TerminateCause cause) {
  const auto code = static_cast<unsigned>(cause);
  const unsigned as_siw_means = (code & 0x0f00U) << 4U | (code & 0xf000U) >> 4U | (code & 0xffU);
  for (const unsigned reading : {code, as_siw_means}) {
    if (const char* name = name_of(static_cast<TerminateCause>(reading))) {
      return name;
    }
  }
  return fmt::format("iWARP error {:#06x}", code);
}

std::span<std::byte> encode(const FrameHeader& header, std::span<std::byte, kMaxHeaderSize> room) {
  const bool tagged = is_tagged(header.opcode);
  const std::span<std::byte> encoded = room.first(header_size(header.opcode));
  std::span<std::byte> rest = encoded;
  put(rest, static_cast<std::uint16_t>(encoded.size() - kLengthSize + header.payload_size));
  put(rest,
      static_cast<std::uint8_t>((tagged ? kTagged : 0) | (header.last ? kLast : 0) | kDdpVersion));
  put(rest, static_cast<std::uint8_t>(kRdmapVersion | static_cast<unsigned>(header.opcode)));
  put(rest, header.stag);
  if (tagged) {
    put(rest, header.offset);
    return encoded;
  }
  put(rest, queue_of(header.opcode));
  put(rest, header.msn);
  put(rest, static_cast<std::uint32_t>(header.offset));
  if (header.opcode == RdmapOpcode::read_request) {
    put(rest, header.read.sink_stag);
    put(rest, header.read.sink_offset);
    put(rest, header.read.length);
    put(rest, header.read.source_stag);
    put(rest, header.read.source_offset);
  } else if (header.opcode == RdmapOpcode::terminate) {
    put(rest, static_cast<std::uint16_t>(header.cause));
    put(rest, std::uint16_t{0});  // No copy of the offending headers follows.
  }
  return encoded;
}

Result<std::optional<FrameHeader>, TerminateCause> decode_header(std::span<const std::byte> bytes) {
  const std::size_t available = bytes.size();
  if (available < kLengthSize + kControlSize) {
    return std::optional<FrameHeader>();
  }
  const std::size_t length = kLengthSize + take<std::uint16_t>(bytes);
  const unsigned ddp = take<std::uint8_t>(bytes);
  const auto opcode = decode_control(ddp, take<std::uint8_t>(bytes));
  if (!opcode) {
    return opcode.error();
  }
  const std::size_t size = header_size(*opcode);
  if (length < size) {
    return TerminateCause::malformed;
  }
  if (available < size) {
    return std::optional<FrameHeader>();
  }
  FrameHeader header{.opcode = *opcode,
                     .last = (ddp & kLast) != 0,
                     .payload_size = static_cast<std::uint32_t>(length - size),
                     .stag = take<std::uint32_t>(bytes)};
  if (is_tagged(header.opcode)) {
    header.offset = take<std::uint64_t>(bytes);
    return std::optional(header);
  }
  if (take<std::uint32_t>(bytes) != queue_of(header.opcode)) {
    return TerminateCause::wrong_queue;
  }
  header.msn = take<std::uint32_t>(bytes);
  header.offset = take<std::uint32_t>(bytes);
  if (header.opcode == RdmapOpcode::read_request) {
    if (header.payload_size != 0 || header.offset != 0 || !header.last) {
      return TerminateCause::malformed;
    }
    header.read = {take<std::uint32_t>(bytes), take<std::uint64_t>(bytes),
                   take<std::uint32_t>(bytes), take<std::uint32_t>(bytes),
                   take<std::uint64_t>(bytes)};
  } else if (header.opcode == RdmapOpcode::terminate) {
    header.cause = static_cast<TerminateCause>(take<std::uint16_t>(bytes));
  }
  return std::optional(header);
}

std::optional<std::size_t> frame_size(std::span<const std::byte> bytes) {
  if (bytes.size() < kLengthSize) {
    return std::nullopt;
  }
  const std::size_t length = kLengthSize + take<std::uint16_t>(bytes);
  return length + trailer_size(length);
}

void Crc32c::add(std::span<const std::byte> bytes) {
  // ISA-L only reads the buffer, although its signature does not say so.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  state_ = ::crc32_iscsi(data, static_cast<int>(bytes.size()), state_);
}

std::array<std::byte, kCrcSize> Crc32c::bytes() const {
  const std::uint32_t crc = ~state_;
  return {static_cast<std::byte>(crc), static_cast<std::byte>(crc >> 8U),
          static_cast<std::byte>(crc >> 16U), static_cast<std::byte>(crc >> 24U)};
}

bool has_good_crc(std::span<const std::byte> frame) {
  Crc32c checksum;
  checksum.add(frame.first(frame.size() - kCrcSize));
  return std::ranges::equal(checksum.bytes(), frame.last(kCrcSize));
}

}  // namespace rpcrdma::fabric::soft
