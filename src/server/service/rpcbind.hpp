#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "rpcrdma/log.hpp"
#include "rpcrdma/url.hpp"

namespace rpcrdma::server {

/// One line of rpcbind's table, for a program that we serve.
struct RpcbindEntry {
  std::uint32_t program = 0;
  std::uint32_t version = 0;
  std::string netid;
  std::string address;  ///< In universal form (RFC 5665 §5.2.3): the host, then the port's bytes.

  bool operator==(const RpcbindEntry&) const = default;
};

/// Tells this machine's rpcbind, if one runs, where NFS and MOUNT are, for as long as it lives.
/// Making and destroying it each block for at most two seconds, and failure is only logged.
///
/// It registers everything or nothing: one server's MOUNT gives handles that another's NFS refuses.
class RpcbindRegistration {
 public:
  /// The listeners must be bound already: that is how entries left by a killed server are known.
  RpcbindRegistration(std::span<const Url> listeners, Logger& logger,
                      std::string socket_path = "/run/rpcbind.sock");
  RpcbindRegistration(const RpcbindRegistration&) = delete;
  RpcbindRegistration& operator=(const RpcbindRegistration&) = delete;
  ~RpcbindRegistration();

 private:
  std::string socket_path_;
  std::vector<RpcbindEntry> registered_;
};

}  // namespace rpcrdma::server
