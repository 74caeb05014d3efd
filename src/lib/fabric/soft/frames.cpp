#include "lib/fabric/soft/frames.hpp"

#include <fmt/core.h>
#include <isa-l/crc.h>

#include <algorithm>

#include "lib/fabric/soft/big_endian.hpp"

namespace rpcrdma::fabric::soft {
namespace {

constexpr std::size_t kLengthSize = 2;
constexpr std::size_t kControlSize = 2;

// DDP's control byte, then RDMAP's.
constexpr unsigned kTagged = 0x80;
constexpr unsigned kLast = 0x40;
constexpr unsigned kDdpVersionMask = 0x03;
constexpr unsigned kDdpVersion = 0x01;
constexpr unsigned kRdmapVersionMask = 0xc0;
constexpr unsigned kRdmapVersion = 0x40;
constexpr unsigned kOperationMask = 0x0f;

std::uint32_t queue_of(Operation operation) {
  switch (operation) {
    case Operation::read_request:
      return 1;
    case Operation::terminate:
      return 2;
    default:
      return 0;
  }
}

Result<Operation, Violation> decode_control(unsigned ddp, unsigned rdmap) {
  const bool tagged = (ddp & kTagged) != 0;
  if ((ddp & kDdpVersionMask) != kDdpVersion) {
    return tagged ? Violation::tagged_version : Violation::untagged_version;
  }
  if ((rdmap & kRdmapVersionMask) != kRdmapVersion) {
    return Violation::rdmap_version;
  }
  const auto operation = static_cast<Operation>(rdmap & kOperationMask);
  if (operation > Operation::terminate || is_tagged(operation) != tagged) {
    return Violation::unexpected_operation;
  }
  return operation;
}

// clang-format off
const char* name_of(Violation violation) {
  switch (violation) {
    case Violation::local_failure: return "a failure at its own end";
    case Violation::unknown_key:
    case Violation::unknown_sink: return "an unknown or revoked key";
    case Violation::out_of_bounds:
    case Violation::sink_out_of_bounds: return "an access out of bounds";
    case Violation::no_rights: return "an access that the key does not allow";
    case Violation::foreign_key: return "a key of another connection";
    case Violation::rdmap_version:
    case Violation::tagged_version:
    case Violation::untagged_version: return "an unknown protocol version";
    case Violation::unexpected_operation: return "an unexpected operation";
    case Violation::malformed: return "a malformed frame";
    case Violation::cannot_invalidate: return "a key that cannot be invalidated";
    case Violation::wrong_queue: return "a wrong queue number";
    case Violation::no_buffer: return "more Sends or Reads than there was room for";
    case Violation::wrong_sequence: return "a message out of sequence";
    case Violation::wrong_offset: return "a segment out of sequence";
    case Violation::too_long: return "a message too long for its receive";
    case Violation::bad_crc: return "a bad CRC";
  }
  return nullptr;
}
// clang-format on

}  // namespace

std::string describe(Violation violation) {
  const auto code = static_cast<unsigned>(violation);
  const unsigned as_siw_means = (code & 0x0f00U) << 4U | (code & 0xf000U) >> 4U | (code & 0xffU);
  for (const unsigned reading : {code, as_siw_means}) {
    if (const char* name = name_of(static_cast<Violation>(reading))) {
      return name;
    }
  }
  return fmt::format("iWARP error {:#06x}", code);
}

std::size_t header_size(Operation operation) {
  switch (operation) {
    case Operation::read_request:
      return kMaxHeaderSize;
    case Operation::terminate:
      return kLengthSize + 22;
    default:
      return kLengthSize + (is_tagged(operation) ? 14 : 18);
  }
}

std::span<std::byte> encode(const FrameHeader& header, std::span<std::byte, kMaxHeaderSize> room) {
  const bool tagged = is_tagged(header.operation);
  const std::span<std::byte> encoded = room.first(header_size(header.operation));
  std::span<std::byte> rest = encoded;
  put(rest, static_cast<std::uint16_t>(encoded.size() - kLengthSize + header.payload_size));
  put(rest,
      static_cast<std::uint8_t>((tagged ? kTagged : 0) | (header.last ? kLast : 0) | kDdpVersion));
  put(rest, static_cast<std::uint8_t>(kRdmapVersion | static_cast<unsigned>(header.operation)));
  put(rest, header.key);
  if (tagged) {
    put(rest, header.offset);
    return encoded;
  }
  put(rest, queue_of(header.operation));
  put(rest, header.sequence);
  put(rest, static_cast<std::uint32_t>(header.offset));
  if (header.operation == Operation::read_request) {
    put(rest, header.read.sink_key);
    put(rest, header.read.sink_offset);
    put(rest, header.read.length);
    put(rest, header.read.source_key);
    put(rest, header.read.source_offset);
  } else if (header.operation == Operation::terminate) {
    put(rest, static_cast<std::uint16_t>(header.violation));
    put(rest, std::uint16_t{0});  // No copy of the offending headers follows.
  }
  return encoded;
}

Result<std::optional<FrameHeader>, Violation> decode_header(std::span<const std::byte> bytes) {
  const std::size_t available = bytes.size();
  if (available < kLengthSize + kControlSize) {
    return std::optional<FrameHeader>();
  }
  const std::size_t length = kLengthSize + take<std::uint16_t>(bytes);
  const unsigned ddp = take<std::uint8_t>(bytes);
  const auto operation = decode_control(ddp, take<std::uint8_t>(bytes));
  if (!operation) {
    return operation.error();
  }
  const std::size_t size = header_size(*operation);
  if (length < size) {
    return Violation::malformed;
  }
  if (available < size) {
    return std::optional<FrameHeader>();
  }
  FrameHeader header{.operation = *operation,
                     .last = (ddp & kLast) != 0,
                     .payload_size = static_cast<std::uint32_t>(length - size),
                     .key = take<std::uint32_t>(bytes)};
  if (is_tagged(header.operation)) {
    header.offset = take<std::uint64_t>(bytes);
    return std::optional(header);
  }
  if (take<std::uint32_t>(bytes) != queue_of(header.operation)) {
    return Violation::wrong_queue;
  }
  header.sequence = take<std::uint32_t>(bytes);
  header.offset = take<std::uint32_t>(bytes);
  if (header.operation == Operation::read_request) {
    if (header.payload_size != 0 || header.offset != 0 || !header.last) {
      return Violation::malformed;
    }
    header.read = {take<std::uint32_t>(bytes), take<std::uint64_t>(bytes),
                   take<std::uint32_t>(bytes), take<std::uint32_t>(bytes),
                   take<std::uint64_t>(bytes)};
  } else if (header.operation == Operation::terminate) {
    header.violation = static_cast<Violation>(take<std::uint16_t>(bytes));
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

void Checksum::add(std::span<const std::byte> bytes) {
  // ISA-L only reads the buffer, although its signature does not say so.
  auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
  state_ = ::crc32_iscsi(data, static_cast<int>(bytes.size()), state_);
}

std::array<std::byte, kCrcSize> Checksum::bytes() const {
  const std::uint32_t crc = ~state_;
  return {static_cast<std::byte>(crc), static_cast<std::byte>(crc >> 8U),
          static_cast<std::byte>(crc >> 16U), static_cast<std::byte>(crc >> 24U)};
}

bool has_good_crc(std::span<const std::byte> frame) {
  Checksum checksum;
  checksum.add(frame.first(frame.size() - kCrcSize));
  return std::ranges::equal(checksum.bytes(), frame.last(kCrcSize));
}

}  // namespace rpcrdma::fabric::soft
