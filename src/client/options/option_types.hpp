#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "client/connect/connect.hpp"
#include "client/core/context.hpp"

namespace rpcrdma::mount {

/// The mount flags for the kernel, with mount(8)'s defaults except for `nodev`.
struct GenericFlags {
  bool read_only = false;
  bool suid = true;
  bool devices = false;
  bool exec = true;
  bool synchronous = false;
  bool access_times = true;
  bool allow_other = false;                 ///< Root's mounts have it anyway.
  std::optional<bool> default_permissions;  ///< None leaves it to what the server says.
  std::vector<std::string> labels;          ///< SELinux options, such as `context="..."`.
};

/// How long the first contact with the server is tried for.
struct RetrySettings {
  bool background = false;
  bool at_boot = false;  ///< `_netdev`
  std::optional<std::chrono::minutes> limit;
};

/// The kinds of lock to take on the server. If the NFS version has no locks, these fail with
/// ENOLCK. The other kinds are local, and exclude only the users of this mount.
struct ServerLocks {
  bool flock = true;
  bool posix = true;
};

struct Options {
  client::ConnectSettings connect;
  client::CacheSettings cache;
  GenericFlags flags;
  RetrySettings retry;
  ServerLocks locks;
  std::optional<std::size_t> copy_threads;  ///< None leaves it to the number of processors.
  bool wait_for_writes = false;             ///< write(2) returns once the server has the data.
  std::string log_file;
  bool foreground = false;
  bool remount = false;

  /// A warning for each option that was accepted but is not fully honoured.
  std::vector<std::string> notices;
};

}  // namespace rpcrdma::mount
