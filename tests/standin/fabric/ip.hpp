#pragma once

// Addresses as the stand-in keeps them. No kernel ever sees one.

#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>

namespace rpcrdma::standin {

/// An IPv4 address is mapped into IPv6, as in a RoCE GID.
struct Ip {
  static constexpr std::size_t kV4Offset = 12;

  static Ip of(const in_addr& address) {
    Ip ip{};
    ip.octets[10] = ip.octets[11] = 0xff;
    std::memcpy(&ip.octets[kV4Offset], &address, sizeof address);
    return ip;
  }

  static std::optional<Ip> parse(const std::string& text) {
    if (in_addr v4{}; ::inet_pton(AF_INET, text.c_str(), &v4) == 1) {
      return of(v4);
    }
    Ip ip{};
    return ::inet_pton(AF_INET6, text.c_str(), ip.octets.data()) == 1 ? std::optional(ip)
                                                                      : std::nullopt;
  }

  std::ptrdiff_t common_octets(const Ip& other) const {
    return std::ranges::mismatch(octets, other.octets).in1 - octets.begin();
  }
  bool is_v4() const { return common_octets(of({})) >= std::ptrdiff_t{kV4Offset}; }
  bool is_wildcard() const { return *this == Ip{} || *this == of({}); }
  bool operator==(const Ip&) const = default;

  std::array<std::uint8_t, 16> octets;
};

struct SocketAddress {
  static std::optional<SocketAddress> of(const sockaddr* address) {
    if (address != nullptr && address->sa_family == AF_INET) {
      const auto* v4 = reinterpret_cast<const sockaddr_in*>(address);
      return SocketAddress{Ip::of(v4->sin_addr), ntohs(v4->sin_port)};
    }
    if (address != nullptr && address->sa_family == AF_INET6) {
      const auto* v6 = reinterpret_cast<const sockaddr_in6*>(address);
      SocketAddress result{{}, ntohs(v6->sin6_port)};
      std::memcpy(result.ip.octets.data(), &v6->sin6_addr, sizeof v6->sin6_addr);
      return result;
    }
    return std::nullopt;
  }

  void store(sockaddr_storage& storage) const {
    storage = {};
    if (ip.is_v4()) {
      sockaddr_in v4{.sin_family = AF_INET, .sin_port = htons(port)};
      std::memcpy(&v4.sin_addr, &ip.octets[Ip::kV4Offset], sizeof v4.sin_addr);
      std::memcpy(&storage, &v4, sizeof v4);
    } else {
      sockaddr_in6 v6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
      std::memcpy(&v6.sin6_addr, ip.octets.data(), sizeof v6.sin6_addr);
      std::memcpy(&storage, &v6, sizeof v6);
    }
  }

  Ip ip;
  std::uint16_t port;
};

}  // namespace rpcrdma::standin
