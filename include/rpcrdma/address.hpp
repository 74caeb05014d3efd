#pragma once

#include <sys/socket.h>

#include <array>
#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "rpcrdma/export.hpp"

namespace rpcrdma {

enum class AddressFamily : std::uint8_t { any, ipv4, ipv6 };

/// An IP address and port. An IPv4-mapped IPv6 address becomes the IPv4 address that it stands for.
/// It is a plain value, which any thread may hold.
class RPCRDMA_EXPORT Address {
 public:
  /// Accepts only numeric forms, such as `192.0.2.1` or `fe80::1%ib0`; it never looks up a name.
  static std::optional<Address> parse(std::string_view host, std::uint16_t port);
  static std::optional<Address> from_sockaddr(const sockaddr& address);

  /// No address: its family is `any`.
  Address() = default;

  AddressFamily family() const noexcept { return family_; }
  std::uint16_t port() const noexcept { return port_; }
  Address with_port(std::uint16_t port) const noexcept;

  /// 4 or 16 bytes in network order.
  std::span<const std::uint8_t> octets() const noexcept;
  bool is_loopback() const noexcept;

  /// Fills `storage` and returns the length used.
  socklen_t to_sockaddr(sockaddr_storage& storage) const noexcept;

  std::string host() const;       ///< `192.0.2.1`, `2001:db8::1`
  std::string to_string() const;  ///< `192.0.2.1:20049`, `[2001:db8::1]:20049`

  auto operator<=>(const Address&) const = default;

 private:
  AddressFamily family_ = AddressFamily::any;
  std::array<std::uint8_t, 16> octets_{};
  std::uint32_t scope_ = 0;
  std::uint16_t port_ = 0;
};

}  // namespace rpcrdma
