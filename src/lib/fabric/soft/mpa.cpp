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
constexpr std::size_t kEnhancedDataSize = 4;

std::span<const std::byte> magic_of(MpaFrameKind kind) {
  const std::string_view text =
      kind == MpaFrameKind::request ? "MPA ID Req Frame" : "MPA ID Rep Frame";
  return std::as_bytes(std::span(text));
}

std::uint16_t depth_word(bool first, bool second, std::uint16_t depth) {
  return static_cast<std::uint16_t>((first ? kFirstFlag : 0) | (second ? kSecondFlag : 0) |
                                    (depth & kDepthMask));
}

EnhancedData take_enhanced_data(std::span<const std::byte>& bytes) {
  const unsigned inbound = take<std::uint16_t>(bytes);
  const unsigned outbound = take<std::uint16_t>(bytes);
  return {.ird = static_cast<std::uint16_t>(inbound & kDepthMask),
          .ord = static_cast<std::uint16_t>(outbound & kDepthMask),
          .peer_to_peer = (inbound & kFirstFlag) != 0,
          .rtr_send = (inbound & kSecondFlag) != 0,
          .rtr_write = (outbound & kFirstFlag) != 0,
          .rtr_read = (outbound & kSecondFlag) != 0};
}

EnhancedData depths_of(const ConnectionParams& offer) {
  return {.ird = static_cast<std::uint16_t>(std::min(offer.ird, kMaxReadDepth)),
          .ord = static_cast<std::uint16_t>(std::min(offer.ord, kMaxReadDepth))};
}

Fault bad_mpa(std::string detail) { return {Reason::protocol_error, EPROTO, std::move(detail)}; }

}  // namespace

std::vector<std::byte> encode(const MpaFrame& frame) {
  const std::size_t length = frame.private_data.size() + (frame.enhanced ? kEnhancedDataSize : 0);
  std::vector<std::byte> bytes(MpaFrame::kHeaderSize + length);
  std::span<std::byte> room(std::ranges::copy(magic_of(frame.kind), bytes.begin()).out,
                            bytes.end());
  put(room, static_cast<std::uint8_t>((frame.markers ? kMarkers : 0) | (frame.crc ? kCrc : 0) |
                                      (frame.rejected ? kRejected : 0) |
                                      (frame.enhanced ? kEnhanced : 0)));
  put(room, frame.revision);
  put(room, static_cast<std::uint16_t>(length));
  if (const auto& extra = frame.enhanced) {
    put(room, depth_word(extra->peer_to_peer, extra->rtr_send, extra->ird));
    put(room, depth_word(extra->rtr_write, extra->rtr_read, extra->ord));
  }
  std::ranges::copy(frame.private_data, room.begin());
  return bytes;
}

Result<MpaProgress, Fault> decode_mpa(std::span<const std::byte> bytes, MpaFrameKind kind) {
  const std::span<const std::byte> magic = magic_of(kind);
  const std::size_t comparable = std::min(bytes.size(), magic.size());
  if (!std::ranges::equal(bytes.first(comparable), magic.first(comparable))) {
    return bad_mpa("the peer does not speak iWARP, so another service has that port");
  }
  if (bytes.size() < MpaFrame::kHeaderSize) {
    return MpaProgress{.missing = MpaFrame::kHeaderSize - bytes.size()};
  }
  bytes = bytes.subspan(magic.size());
  const unsigned flags = take<std::uint8_t>(bytes);
  MpaFrame frame{.kind = kind,
                 .revision = take<std::uint8_t>(bytes),
                 .markers = (flags & kMarkers) != 0,
                 .crc = (flags & kCrc) != 0,
                 .rejected = (flags & kRejected) != 0};
  const std::size_t length = take<std::uint16_t>(bytes);
  if (frame.revision != 1 && frame.revision != 2) {
    return bad_mpa(fmt::format("the peer speaks MPA revision {}, not 1 or 2", frame.revision));
  }
  const bool enhanced = frame.revision == 2 && (flags & kEnhanced) != 0;
  // siw's rejections keep the flag and leave the depths out.
  const bool has_depths = enhanced && length >= kEnhancedDataSize;
  if (length > MpaFrame::kMaxSize - MpaFrame::kHeaderSize ||
      (enhanced && !has_depths && !frame.rejected)) {
    return bad_mpa(fmt::format("the peer's MPA frame has {} bytes of private data", length));
  }
  if (bytes.size() < length) {
    return MpaProgress{.missing = length - bytes.size()};
  }
  bytes = bytes.first(length);
  if (has_depths) {
    frame.enhanced = take_enhanced_data(bytes);
  }
  frame.private_data.assign(bytes.begin(), bytes.end());
  return MpaProgress{.frame = std::move(frame)};
}

MpaFrame make_request(const ConnectionParams& offer) {
  // Linux's NFS server finds a Read depth of 0 in a request without enhanced data, and refuses it.
  return {.enhanced = depths_of(offer), .private_data = offer.private_data};
}

MpaFrame make_reply(const MpaFrame& request, const ConnectionParams& offer) {
  MpaFrame reply{.kind = MpaFrameKind::reply,
                 .revision = request.revision,
                 .crc = request.crc,
                 .private_data = offer.private_data};
  if (!request.enhanced) {
    return reply;
  }
  const EnhancedData& asked = *request.enhanced;
  EnhancedData& granted = reply.enhanced.emplace(depths_of(offer));
  if (asked.ord == EnhancedData::kNotNegotiated) {
    granted.ird = EnhancedData::kNotNegotiated;
  }
  if (asked.ird == EnhancedData::kNotNegotiated) {
    granted.ord = EnhancedData::kNotNegotiated;
  }
  if (asked.peer_to_peer) {
    // The RTR is never a Send, which would use up a Receive that the layer above counts as a
    // credit.
    granted.peer_to_peer = true;
    granted.rtr_read = asked.rtr_read && !asked.rtr_write;
    granted.rtr_write = !granted.rtr_read;
    if (granted.rtr_read) {
      granted.ird = std::max<std::uint16_t>(granted.ird, 1);
    }
  }
  return reply;
}

MpaFrame make_rejection(const MpaFrame& request) {
  MpaFrame reply = make_reply(request, {});
  reply.rejected = true;
  return reply;
}

ConnectionParams allowed_by(const MpaFrame& frame) {
  // If the peer names no depths, allow it any number of Reads, and assume that it can answer one at
  // a time.
  ConnectionParams allowed{frame.private_data, kMaxReadDepth, 1};
  if (frame.enhanced) {
    allowed.ird = std::min<std::uint32_t>(frame.enhanced->ord, kMaxReadDepth);
    if (frame.enhanced->ird != EnhancedData::kNotNegotiated) {
      allowed.ord = std::min<std::uint32_t>(frame.enhanced->ird, kMaxReadDepth);
    }
  }
  return allowed;
}

Result<ConnectionParams, Fault> conclude(const ConnectionParams& offer, const MpaFrame& reply) {
  if (reply.rejected) {
    return Fault{Reason::rejected, ECONNREFUSED, "the peer rejected the connection"};
  }
  if (reply.markers) {
    return bad_mpa("the peer needs MPA markers, which softrdma does not send");
  }
  if (reply.enhanced && reply.enhanced->ord != EnhancedData::kNotNegotiated &&
      reply.enhanced->ord > depths_of(offer).ird) {
    return bad_mpa("the peer wants more RDMA Reads in flight than it was offered");
  }
  ConnectionParams agreed = allowed_by(reply);
  agreed.ird = std::min(agreed.ird, offer.ird);
  agreed.ord = std::min(agreed.ord, offer.ord);
  return agreed;
}

}  // namespace rpcrdma::fabric::soft
