#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "rpcrdma/export.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma {

enum class Transport : std::uint8_t {
  rdma,      ///< An RDMA device, through libibverbs and librdmacm.
  softrdma,  ///< iWARP spoken by this library on a plain socket.
  tcp,       ///< RPC record marking (RFC 5531 §11).
};

RPCRDMA_EXPORT std::string_view to_string(Transport transport) noexcept;
RPCRDMA_EXPORT std::optional<Transport> parse_transport(std::string_view name) noexcept;

constexpr std::uint16_t default_port(Transport transport) noexcept {
  return transport == Transport::tcp ? 2049 : 20049;
}

/// `SCHEME://HOST[:PORT][/PATH]`, with an IPv6 address in brackets.
/// It is a plain value, which any thread may hold.
struct RPCRDMA_EXPORT Url {
  static Result<Url> parse(std::string_view text);

  Transport transport = Transport::rdma;
  std::string host;  ///< A name or a numeric address, without brackets.
  std::uint16_t port = default_port(transport);
  std::string path;  ///< Empty, or begins with a slash. The library itself ignores it.

  std::string to_string() const;

  bool operator==(const Url&) const = default;
};

}  // namespace rpcrdma
