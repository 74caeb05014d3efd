#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "lib/transport/channel.hpp"
#include "rpcrdma/xdr.hpp"

namespace rpcrdma::transport {

enum class Direction : std::uint32_t { call = 0, reply = 1 };

/// The first two words of an RPC message (RFC 5531 §9), which is all that a transport reads of it.
struct Envelope {
  Xid xid = 0;
  Direction direction = Direction::call;
};

inline std::optional<Envelope> read_envelope(std::span<const std::byte> message) {
  XdrReader reader(message);
  const Xid xid = reader.get_u32();
  const bool is_reply = reader.get_bool();
  if (!reader.ok()) {
    return std::nullopt;
  }
  return Envelope{xid, is_reply ? Direction::reply : Direction::call};
}

}  // namespace rpcrdma::transport
