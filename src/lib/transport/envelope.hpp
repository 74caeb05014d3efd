#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "lib/transport/channel.hpp"

namespace rpcrdma::transport {

enum class Direction : std::uint32_t { call = 0, reply = 1 };

/// The first two words of an RPC message (RFC 5531 §9), which is all that a transport reads of it.
struct Envelope {
  Xid xid = 0;
  Direction direction = Direction::call;
};

inline std::optional<Envelope> read_envelope(std::span<const std::byte> message) {
  if (message.size() < sizeof(Envelope) || word_at(message.data(), 1) > 1) {
    return std::nullopt;
  }
  return Envelope{word_at(message.data(), 0), static_cast<Direction>(word_at(message.data(), 1))};
}

inline bool is_reply_to(Xid xid, std::span<const std::byte> message) {
  const std::optional<Envelope> envelope = read_envelope(message);
  return envelope && envelope->xid == xid && envelope->direction == Direction::reply;
}

}  // namespace rpcrdma::transport
