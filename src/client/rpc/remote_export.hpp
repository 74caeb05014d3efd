#pragma once

// This directory holds what both NFS versions need of RPC: a client for coroutines, the mapping of
// its errors, and the settings and result of connect_export(). It owns the mount's connections,
// runs on the mount's event loop, and reaches the library only through its public headers.

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/protocol/protocol.hpp"
#include "client/rpc/async_rpc_client.hpp"

namespace rpcrdma::client {

inline constexpr std::size_t kMaxTransferSize = std::size_t{1} << 20;

enum class NfsVersion : std::uint8_t { v3, v4_1, v4_2 };

/// As `vers=` spells it: "3", "4.1" or "4.2".
std::string_view to_string(NfsVersion version) noexcept;

struct ConnectSettings {
  std::string host;
  std::string path;
  std::optional<Transport> transport;       ///< None means the first that works.
  std::optional<std::uint16_t> port;        ///< None means each transport's own.
  std::optional<std::uint16_t> mount_port;  ///< None means asking rpcbind, if it comes to that.
  std::size_t read_size = kMaxTransferSize;
  std::size_t write_size = kMaxTransferSize;
  std::size_t max_delegations = 131072;
  int timeout_error = EIO;  ///< What a call that times out fails with.
  std::size_t read_threads = 0;
  Credentials mounter;
  ClientOptions rpc;
  Journal* journal = &Journal::none();

  /// Those to try, newest first. Never empty.
  std::vector<NfsVersion> versions{NfsVersion::v4_2, NfsVersion::v4_1, NfsVersion::v3};
};

/// An export that is ready for a FileSystem.
struct RemoteExport {
  std::unique_ptr<AsyncRpcClient> rpc_client;
  std::unique_ptr<Protocol> protocol;
  LookupResult root;

  /// One line for the user if `proto=auto` chose something other than `rdma`. It has already been
  /// logged, as `fallback`. That choice is permanent, unlike the library's moves to TCP and back.
  std::string fallback_notice;

  NfsVersion version = NfsVersion::v3;

  // What `rpcrdmad` says of the export. No other server does.
  bool is_rpcrdmad = false;
  bool hides_rights = false;  ///< A caller may have rights that owners, modes and ACLs do not show.
  bool squashes_all = false;  ///< Every caller acts as one user.

  bool takes_side_programs = false;  ///< On version 4: see v4::ServerTraits.
  Record saved;
};

/// How long a call waits for its reply over all retransmissions. None on a hard mount.
std::optional<Duration> total_timeout_of(const ClientOptions& rpc);

}  // namespace rpcrdma::client
