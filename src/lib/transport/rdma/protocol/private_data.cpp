#include "lib/transport/rdma/protocol/private_data.hpp"

#include <algorithm>
#include <array>

namespace rpcrdma::transport {
namespace {

constexpr std::array kPrivateDataPrefix{std::byte{0xf6}, std::byte{0xab}, std::byte{0x0e},
                                        std::byte{0x18}, std::byte{1}};  // Magic, then version.
constexpr std::size_t kPrivateDataSize = 8;
constexpr std::byte kRemoteInvalidationFlag{0x01};
constexpr std::uint32_t kSizeUnit = 1024;

}  // namespace

std::vector<std::byte> encode_private_data(const CmPrivateData& offer) {
  const auto encode_size = [](std::uint32_t size) {
    return static_cast<std::byte>(size / kSizeUnit - 1);
  };
  std::vector<std::byte> bytes(kPrivateDataSize);
  std::ranges::copy(kPrivateDataPrefix, bytes.begin());
  bytes[5] = offer.remote_invalidation ? kRemoteInvalidationFlag : std::byte{0};
  bytes[6] = encode_size(offer.send_size);
  bytes[7] = encode_size(offer.receive_size);
  return bytes;
}

CmPrivateData decode_private_data(std::span<const std::byte> private_data) {
  // It may follow other layers' private data, at any offset (RFC 8797 §5.2).
  const auto found = std::ranges::search(private_data, kPrivateDataPrefix);
  const std::span<const std::byte> bytes(found.begin(), private_data.end());
  if (bytes.size() < kPrivateDataSize) {
    return {};
  }
  const auto decode_size = [](std::byte size) {
    return (std::to_integer<std::uint32_t>(size) + 1) * kSizeUnit;
  };
  return {.send_size = decode_size(bytes[6]),
          .receive_size = decode_size(bytes[7]),
          .remote_invalidation = (bytes[5] & kRemoteInvalidationFlag) != std::byte{0}};
}

}  // namespace rpcrdma::transport
