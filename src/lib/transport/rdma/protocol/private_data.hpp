#pragma once

// The CM private data that the two ends exchange while they connect (RFC 8797).

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace rpcrdma::transport {

/// The inline thresholds that one end offers, and whether it allows remote invalidation. The
/// defaults apply to a peer that sends no private data.
struct CmPrivateData {
  std::uint32_t send_size = 1024;
  std::uint32_t receive_size = 1024;
  bool remote_invalidation = false;

  bool operator==(const CmPrivateData&) const = default;
};

/// Sizes must be whole KiB, from 1 to 256.
std::vector<std::byte> encode_private_data(const CmPrivateData& offer);
CmPrivateData decode_private_data(std::span<const std::byte> private_data);

}  // namespace rpcrdma::transport
