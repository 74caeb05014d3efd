#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <vector>

#include "rpcrdma/address.hpp"

namespace rpcrdma::fabric {

/// Wildcard addresses with each port below 1024 that a connection to `peer` may come from,
/// beginning at a random one.
inline std::vector<Address> reserved_sources(const Address& peer) {
  // The range that the kernel's NFS client uses, and the services in it that might start later.
  constexpr unsigned kFirst = 665;
  constexpr unsigned kCount = 1024 - kFirst;
  constexpr std::array<std::uint16_t, 16> kWellKnown = {749, 750, 754, 774, 783, 853, 873, 875,
                                                        892, 921, 953, 989, 990, 992, 993, 995};
  const Address wildcard =
      *Address::parse(peer.family() == AddressFamily::ipv6 ? "::" : "0.0.0.0", 0);
  const unsigned start = std::random_device()() % kCount;
  std::vector<Address> sources;
  for (unsigned step = 0; step < kCount; ++step) {
    const auto port = static_cast<std::uint16_t>(kFirst + (start + step) % kCount);
    if (port != peer.port() && !std::ranges::binary_search(kWellKnown, port)) {
      sources.push_back(wildcard.with_port(port));
    }
  }
  return sources;
}

}  // namespace rpcrdma::fabric
