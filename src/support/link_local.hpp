#pragma once

#include "rpcrdma/address.hpp"

namespace rpcrdma {

/// In fe80::/10, and so meaningless without an interface.
inline bool is_link_local(const Address& address) noexcept {
  const auto octets = address.octets();
  return address.family() == AddressFamily::ipv6 && octets[0] == 0xfe && (octets[1] & 0xc0) == 0x80;
}

}  // namespace rpcrdma
