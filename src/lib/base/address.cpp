#include "rpcrdma/address.hpp"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <charconv>
#include <cstring>

namespace rpcrdma {
namespace {

constexpr std::size_t kIpv4Size = 4;

/// The index of an interface given by name or number, or 0.
std::uint32_t parse_scope(const std::string& scope) {
  std::uint32_t index = 0;
  const char* end = scope.data() + scope.size();
  return std::from_chars(scope.data(), end, index).ptr == end ? index
                                                              : ::if_nametoindex(scope.c_str());
}

}  // namespace

std::optional<Address> Address::parse(std::string_view host, std::uint16_t port) {
  if (host.find('\0') != std::string_view::npos) {
    return std::nullopt;
  }
  sockaddr_in ipv4{.sin_family = AF_INET, .sin_port = htons(port)};
  if (::inet_pton(AF_INET, std::string(host).c_str(), &ipv4.sin_addr) == 1) {
    return from_sockaddr(reinterpret_cast<const sockaddr&>(ipv4));
  }
  const std::size_t percent = host.find('%');
  sockaddr_in6 ipv6{.sin6_family = AF_INET6, .sin6_port = htons(port)};
  if (::inet_pton(AF_INET6, std::string(host.substr(0, percent)).c_str(), &ipv6.sin6_addr) != 1) {
    return std::nullopt;
  }
  if (percent != std::string_view::npos) {
    ipv6.sin6_scope_id = parse_scope(std::string(host.substr(percent + 1)));
    if (ipv6.sin6_scope_id == 0) {
      return std::nullopt;
    }
  }
  return from_sockaddr(reinterpret_cast<const sockaddr&>(ipv6));
}

std::optional<Address> Address::from_sockaddr(const sockaddr& address) {
  Address result;
  if (address.sa_family == AF_INET) {
    sockaddr_in ipv4{};
    std::memcpy(&ipv4, &address, sizeof ipv4);
    result.family_ = AddressFamily::ipv4;
    result.port_ = ntohs(ipv4.sin_port);
    std::memcpy(result.octets_.data(), &ipv4.sin_addr, kIpv4Size);
    return result;
  }
  if (address.sa_family != AF_INET6) {
    return std::nullopt;
  }
  sockaddr_in6 ipv6{};
  std::memcpy(&ipv6, &address, sizeof ipv6);
  const bool mapped = IN6_IS_ADDR_V4MAPPED(&ipv6.sin6_addr);
  const std::span<const std::uint8_t> octets(ipv6.sin6_addr.s6_addr);
  result.family_ = mapped ? AddressFamily::ipv4 : AddressFamily::ipv6;
  result.port_ = ntohs(ipv6.sin6_port);
  result.scope_ = IN6_IS_ADDR_LINKLOCAL(&ipv6.sin6_addr) ? ipv6.sin6_scope_id : 0;
  std::ranges::copy(mapped ? octets.last(kIpv4Size) : octets, result.octets_.begin());
  return result;
}

Address Address::with_port(std::uint16_t port) const noexcept {
  Address changed = *this;
  changed.port_ = port;
  return changed;
}

std::span<const std::uint8_t> Address::octets() const noexcept {
  return std::span(octets_).first(family_ == AddressFamily::ipv6 ? octets_.size() : kIpv4Size);
}

bool Address::is_loopback() const noexcept {
  if (family_ == AddressFamily::ipv6) {
    return std::ranges::equal(octets_, in6addr_loopback.s6_addr);
  }
  return octets_[0] == IN_LOOPBACKNET;
}

socklen_t Address::to_sockaddr(sockaddr_storage& storage) const noexcept {
  storage = {};
  if (family_ == AddressFamily::ipv6) {
    sockaddr_in6 ipv6{.sin6_family = AF_INET6, .sin6_port = htons(port_), .sin6_scope_id = scope_};
    std::memcpy(&ipv6.sin6_addr, octets_.data(), octets_.size());
    std::memcpy(&storage, &ipv6, sizeof ipv6);
    return sizeof ipv6;
  }
  sockaddr_in ipv4{.sin_family = AF_INET, .sin_port = htons(port_)};
  std::memcpy(&ipv4.sin_addr, octets_.data(), kIpv4Size);
  std::memcpy(&storage, &ipv4, sizeof ipv4);
  return sizeof ipv4;
}

std::string Address::host() const {
  if (family_ == AddressFamily::any) {
    return "";
  }
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(family_ == AddressFamily::ipv6 ? AF_INET6 : AF_INET, octets_.data(), text.data(),
              text.size());
  if (scope_ == 0) {
    return text.data();
  }
  std::array<char, IF_NAMESIZE> name{};
  return ::if_indextoname(scope_, name.data()) != nullptr
             ? fmt::format("{}%{}", text.data(), name.data())
             : fmt::format("{}%{}", text.data(), scope_);
}

std::string Address::to_string() const {
  switch (family_) {
    case AddressFamily::ipv4:
      return fmt::format("{}:{}", host(), port_);
    case AddressFamily::ipv6:
      return fmt::format("[{}]:{}", host(), port_);
    case AddressFamily::any:
      break;
  }
  return "";
}

}  // namespace rpcrdma
