#pragma once

// The two frames that turn a TCP connection into an iWARP one, and what they agree on
// (RFC 5044 section 7.1, RFC 6581). Pure functions: any bytes may be given to the decoder.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "lib/fabric/fabric.hpp"

namespace rpcrdma::fabric::soft {

/// Reads in flight, in each direction.
constexpr std::uint32_t kMaxReadDepth = 128;

enum class SetupKind : std::uint8_t { request, reply };

/// The sender's side of RFC 6581's enhanced set-up.
struct Enhancement {
  static constexpr std::uint16_t kNotNegotiated = 0x3fff;

  std::uint16_t inbound_reads = 0;
  std::uint16_t outbound_reads = 0;

  /// The initiator's first message will be an empty one, of a kind that both frames allow.
  bool peer_to_peer = false;
  bool ready_by_send = false;
  bool ready_by_write = false;
  bool ready_by_read = false;

  bool operator==(const Enhancement&) const = default;
};

struct SetupFrame {
  static constexpr std::size_t kHeaderSize = 20;
  static constexpr std::size_t kMaxSize = kHeaderSize + 512;

  SetupKind kind = SetupKind::request;
  std::uint8_t revision = 2;
  bool markers = false;
  bool crc = false;
  bool rejected = false;
  std::optional<Enhancement> enhanced;  ///< Revision 2 only.
  std::vector<std::byte> private_data;

  bool operator==(const SetupFrame&) const = default;
};

std::vector<std::byte> encode(const SetupFrame& frame);

/// Either the frame, or how many more bytes to bring, which never reaches past the frame's end.
struct SetupProgress {
  std::optional<SetupFrame> frame;
  std::size_t missing = 0;
};

/// Fails at the first byte that cannot belong to a frame of this kind.
Result<SetupProgress, Fault> decode_setup(std::span<const std::byte> bytes, SetupKind kind);

SetupFrame make_request(const Handshake& offer);
SetupFrame make_reply(const SetupFrame& request, const Handshake& offer);
SetupFrame make_rejection(const SetupFrame& request);

/// The most that the sender of `frame` allows us.
Handshake allowed_by(const SetupFrame& frame);

/// What is in force once `reply` has answered make_request(offer).
Result<Handshake, Fault> conclude(const Handshake& offer, const SetupFrame& reply);

}  // namespace rpcrdma::fabric::soft
