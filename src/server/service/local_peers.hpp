#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <utility>

#include "rpcrdma/program.hpp"
#include "server/exports/access/refusal_log.hpp"
#include "server/vfs/errno.hpp"
#include "server/vfs/read_mostly_mutex.hpp"

namespace rpcrdma::server {

/// Keeps other local users out of a share that is open to the loopback addresses.
///
/// Any program can claim any uid in a call, and a rule about ports would lock out an ordinary
/// user's own mounts. But the kernel knows who owns the other end of a local connection.
/// Thread-safe.
class LocalPeers {
 public:
  explicit LocalPeers(std::shared_ptr<Logger> logger) : refusals_(std::move(logger)) {}

  void add_listener(const Url& url);

  /// Returns EACCES unless root or this process's user made the connection, and EAGAIN if it has
  /// closed, so that a client which sends the call again is not told no. It may block.
  storage::ErrnoOr<void> check(const Request& request);

  /// Whether check() is known to pass. It never blocks.
  bool has_admitted(const Request& request);

 private:
  storage::ErrnoOr<void> check_connection(const Request& request);
  std::optional<std::uint32_t> find_owner(const Address& peer, Transport transport);

  storage::RefusalLog refusals_;
  storage::ReadMostlyMutex mutex_;
  std::set<std::pair<Transport, std::uint16_t>> ports_;
  std::set<ConnectionId> admitted_;
};

}  // namespace rpcrdma::server
