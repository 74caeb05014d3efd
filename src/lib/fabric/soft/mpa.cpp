#include "lib/fabric/soft/mpa.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <string_view>

#include "lib/fabric/soft/big_endian.hpp"

namespace rpcrdma::fabric::soft {
namespace {

constexpr unsigned kMarkers = 0x80;
constexpr unsigned kCrc = 0x40;
constexpr unsigned kRejected = 0x20;
constexpr unsigned kEnhanced = 0x10;

// Each depth shares its word with two flags.
constexpr unsigned kFirstFlag = 0x8000;
constexpr unsigned kSecondFlag = 0x4000;
constexpr unsigned kDepthMask = 0x3fff;
constexpr std::size_t kEnhancementSize = 4;

std::span<const std::byte> magic_of(SetupKind kind) {
  const std::string_view text =
      kind == SetupKind::request ? "MPA ID Req Frame" : "MPA ID Rep Frame";
  return std::as_bytes(std::span(text));
}

std::uint16_t depth_word(bool first, bool second, std::uint16_t depth) {
  return static_cast<std::uint16_t>((first ? kFirstFlag : 0) | (second ? kSecondFlag : 0) |
                                    (depth & kDepthMask));
}

Enhancement take_enhancement(std::span<const std::byte>& bytes) {
  const unsigned inbound = take<std::uint16_t>(bytes);
  const unsigned outbound = take<std::uint16_t>(bytes);
  return {.inbound_reads = static_cast<std::uint16_t>(inbound & kDepthMask),
          .outbound_reads = static_cast<std::uint16_t>(outbound & kDepthMask),
          .peer_to_peer = (inbound & kFirstFlag) != 0,
          .ready_by_send = (inbound & kSecondFlag) != 0,
          .ready_by_write = (outbound & kFirstFlag) != 0,
          .ready_by_read = (outbound & kSecondFlag) != 0};
}

Enhancement depths_of(const Handshake& offer) {
  return {
      .inbound_reads = static_cast<std::uint16_t>(std::min(offer.inbound_reads, kMaxReadDepth)),
      .outbound_reads = static_cast<std::uint16_t>(std::min(offer.outbound_reads, kMaxReadDepth))};
}

Fault bad_setup(std::string detail) { return {Reason::protocol_error, EPROTO, std::move(detail)}; }

}  // namespace

std::vector<std::byte> encode(const SetupFrame& frame) {
  const std::size_t length = frame.private_data.size() + (frame.enhanced ? kEnhancementSize : 0);
  std::vector<std::byte> bytes(SetupFrame::kHeaderSize + length);
  std::span<std::byte> room(std::ranges::copy(magic_of(frame.kind), bytes.begin()).out,
                            bytes.end());
  put(room, static_cast<std::uint8_t>((frame.markers ? kMarkers : 0) | (frame.crc ? kCrc : 0) |
                                      (frame.rejected ? kRejected : 0) |
                                      (frame.enhanced ? kEnhanced : 0)));
  put(room, frame.revision);
  put(room, static_cast<std::uint16_t>(length));
  if (const auto& extra = frame.enhanced) {
    put(room, depth_word(extra->peer_to_peer, extra->ready_by_send, extra->inbound_reads));
    put(room, depth_word(extra->ready_by_write, extra->ready_by_read, extra->outbound_reads));
  }
  std::ranges::copy(frame.private_data, room.begin());
  return bytes;
}

Result<SetupProgress, Fault> decode_setup(std::span<const std::byte> bytes, SetupKind kind) {
  const std::span<const std::byte> magic = magic_of(kind);
  const std::size_t comparable = std::min(bytes.size(), magic.size());
  if (!std::ranges::equal(bytes.first(comparable), magic.first(comparable))) {
    return bad_setup("the peer does not speak iWARP, so another service has that port");
  }
  if (bytes.size() < SetupFrame::kHeaderSize) {
    return SetupProgress{.missing = SetupFrame::kHeaderSize - bytes.size()};
  }
  bytes = bytes.subspan(magic.size());
  const unsigned flags = take<std::uint8_t>(bytes);
  SetupFrame frame{.kind = kind,
                   .revision = take<std::uint8_t>(bytes),
                   .markers = (flags & kMarkers) != 0,
                   .crc = (flags & kCrc) != 0,
                   .rejected = (flags & kRejected) != 0};
  const std::size_t length = take<std::uint16_t>(bytes);
  if (frame.revision != 1 && frame.revision != 2) {
    return bad_setup(fmt::format("the peer speaks MPA revision {}, not 1 or 2", frame.revision));
  }
  const bool enhanced = frame.revision == 2 && (flags & kEnhanced) != 0;
  // siw's rejections keep the flag and leave the depths out.
  const bool has_depths = enhanced && length >= kEnhancementSize;
  if (length > SetupFrame::kMaxSize - SetupFrame::kHeaderSize ||
      (enhanced && !has_depths && !frame.rejected)) {
    return bad_setup(fmt::format("the peer's MPA frame has {} bytes of private data", length));
  }
  if (bytes.size() < length) {
    return SetupProgress{.missing = length - bytes.size()};
  }
  bytes = bytes.first(length);
  if (has_depths) {
    frame.enhanced = take_enhancement(bytes);
  }
  frame.private_data.assign(bytes.begin(), bytes.end());
  return SetupProgress{.frame = std::move(frame)};
}

SetupFrame make_request(const Handshake& offer) {
  // Linux's NFS server finds a Read depth of 0 in any plainer request, and refuses it.
  return {.enhanced = depths_of(offer), .private_data = offer.private_data};
}

SetupFrame make_reply(const SetupFrame& request, const Handshake& offer) {
  SetupFrame reply{.kind = SetupKind::reply,
                   .revision = request.revision,
                   .crc = request.crc,
                   .private_data = offer.private_data};
  if (!request.enhanced) {
    return reply;
  }
  const Enhancement& asked = *request.enhanced;
  Enhancement& granted = reply.enhanced.emplace(depths_of(offer));
  if (asked.outbound_reads == Enhancement::kNotNegotiated) {
    granted.inbound_reads = Enhancement::kNotNegotiated;
  }
  if (asked.inbound_reads == Enhancement::kNotNegotiated) {
    granted.outbound_reads = Enhancement::kNotNegotiated;
  }
  if (asked.peer_to_peer) {
    // Never a Send, which would use up a receive that the layer above has counted.
    granted.peer_to_peer = true;
    granted.ready_by_read = asked.ready_by_read && !asked.ready_by_write;
    granted.ready_by_write = !granted.ready_by_read;
    if (granted.ready_by_read) {
      granted.inbound_reads = std::max<std::uint16_t>(granted.inbound_reads, 1);
    }
  }
  return reply;
}

SetupFrame make_rejection(const SetupFrame& request) {
  SetupFrame reply = make_reply(request, {});
  reply.rejected = true;
  return reply;
}

Handshake allowed_by(const SetupFrame& frame) {
  // Of a peer that names no depths, expect any number of Reads, and assume that it can answer one.
  Handshake allowed{frame.private_data, kMaxReadDepth, 1};
  if (frame.enhanced) {
    allowed.inbound_reads = std::min<std::uint32_t>(frame.enhanced->outbound_reads, kMaxReadDepth);
    if (frame.enhanced->inbound_reads != Enhancement::kNotNegotiated) {
      allowed.outbound_reads =
          std::min<std::uint32_t>(frame.enhanced->inbound_reads, kMaxReadDepth);
    }
  }
  return allowed;
}

Result<Handshake, Fault> conclude(const Handshake& offer, const SetupFrame& reply) {
  if (reply.rejected) {
    return Fault{Reason::rejected, ECONNREFUSED, "the peer rejected the connection"};
  }
  if (reply.markers) {
    return bad_setup("the peer needs MPA markers, which softrdma does not send");
  }
  if (reply.enhanced && reply.enhanced->outbound_reads != Enhancement::kNotNegotiated &&
      reply.enhanced->outbound_reads > depths_of(offer).inbound_reads) {
    return bad_setup("the peer wants more RDMA Reads in flight than it was offered");
  }
  Handshake agreed = allowed_by(reply);
  agreed.inbound_reads = std::min(agreed.inbound_reads, offer.inbound_reads);
  agreed.outbound_reads = std::min(agreed.outbound_reads, offer.outbound_reads);
  return agreed;
}

}  // namespace rpcrdma::fabric::soft
