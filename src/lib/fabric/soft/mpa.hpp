#pragma once

// The MPA Request and Reply, which turn a TCP connection into an iWARP one, and what they negotiate
// (RFC 5044 section 7.1, RFC 6581). These are pure functions, and any bytes may be given to the
// decoder.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "lib/fabric/fabric.hpp"

namespace rpcrdma::fabric::soft {

/// The largest IRD and ORD.
constexpr std::uint32_t kMaxReadDepth = 128;

enum class MpaFrameKind : std::uint8_t { request, reply };

/// The sender's IRD, ORD and ready-to-receive (RTR) options, from RFC 6581's enhanced connection
/// establishment.
struct EnhancedData {
  static constexpr std::uint16_t kNotNegotiated = 0x3fff;

  std::uint16_t ird = 0;
  std::uint16_t ord = 0;

  /// The initiator's first message will be a zero-length RTR, of a kind that both frames allow.
  bool peer_to_peer = false;
  bool rtr_send = false;
  bool rtr_write = false;
  bool rtr_read = false;

  bool operator==(const EnhancedData&) const = default;
};

struct MpaFrame {
  static constexpr std::size_t kHeaderSize = 20;
  static constexpr std::size_t kMaxSize = kHeaderSize + 512;

  MpaFrameKind kind = MpaFrameKind::request;
  std::uint8_t revision = 2;
  bool markers = false;
  bool crc = false;
  bool rejected = false;
  std::optional<EnhancedData> enhanced;  ///< Revision 2 only.
  std::vector<std::byte> private_data;

  bool operator==(const MpaFrame&) const = default;
};

std::vector<std::byte> encode(const MpaFrame& frame);

/// Either the frame, or how many more bytes to bring, which never reaches past the frame's end.
struct MpaProgress {
  std::optional<MpaFrame> frame;
  std::size_t missing = 0;
};

/// Fails at the first byte that cannot belong to a frame of this kind.
Result<MpaProgress, Fault> decode_mpa(std::span<const std::byte> bytes, MpaFrameKind kind);

MpaFrame make_request(const ConnectionParams& offer);
MpaFrame make_reply(const MpaFrame& request, const ConnectionParams& offer);
MpaFrame make_rejection(const MpaFrame& request);

/// The most that the sender of `frame` allows us.
ConnectionParams allowed_by(const MpaFrame& frame);

/// What is in force once `reply` has answered make_request(offer).
Result<ConnectionParams, Fault> conclude(const ConnectionParams& offer, const MpaFrame& reply);

}  // namespace rpcrdma::fabric::soft
