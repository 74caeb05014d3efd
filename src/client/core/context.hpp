#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_set>

#include "client/core/types.hpp"
#include "client/protocol/server_info.hpp"
#include "rpcrdma/log.hpp"

namespace rpcrdma::client {

/// Attributes are trusted for `least` at first, and for longer while they stay the same.
struct CacheTimes {
  Duration min;
  Duration max;
};

/// Which answers to a lookup are remembered.
enum class LookupCache : std::uint8_t { none, positive, all };

/// The defaults are those of nfs(5).
struct CacheSettings {
  CacheTimes files{std::chrono::seconds(3), std::chrono::seconds(60)};
  CacheTimes directories{std::chrono::seconds(30), std::chrono::seconds(60)};
  bool close_to_open = true;
  LookupCache lookups = LookupCache::all;
  bool list_with_attributes = true;  ///< Off with `nordirplus`.
  bool acls = true;                  ///< Off with `noacl`.

  /// The kernel checks access by the attributes and ACLs that it is given: `default_permissions`.
  bool kernel_checks_access = false;
  bool squashes_all = false;  ///< All users are one to the server.

  /// The most files and directories to remember, beyond those that are in use.
  std::size_t max_inodes = 131072;

  /// The most data, over all files, that may be accepted and not yet committed.
  std::size_t write_behind_size = std::size_t{128} << 20;

  /// On a soft mount, how long work waits behind a call that was given up before it fails too.
  std::optional<Duration> soft_timeout;
};

/// Orders events on one mount. One taken before a call shows what its reply may be older than.
using LogicalTime = std::uint64_t;

using WallTime = std::chrono::system_clock::time_point;
using WallClock = Function<WallTime()>;

struct Inode;

/// The kernel's copies of a file's data and size, which lie above every cache of ours.
class PageCache {
 public:
  /// Who holds the inode's lock in the kernel, which keeps write(2) out.
  enum class InodeLock : std::uint8_t {
    free,
    held,  ///< By the system call that this is done for.
  };

  virtual ~PageCache() = default;

  /// Has what was stored through mappings written to us. Unless it is interrupted, that is done
  /// when it ends. `user` is a process that has the file open, or zero.
  virtual Async<void> write_back(Interruption* interruption, Inode& inode, InodeLock lock,
                                 pid_t user) = 0;

  /// Makes the pages and the size agree with the node's attributes, as the holder of a lock needs.
  virtual Async<void> revalidate(Inode& inode, pid_t user) = 0;

  /// Drops all pages, soon.
  virtual void invalidate(Inode& inode) = 0;
};

/// What all the parts of one mount share.
struct Context {
  LogicalTime next_time() noexcept { return ++last_time; }

  void log(LogRecord record) const {
    if (logger) {
      logger->write(std::move(record));
    }
  }

  Scheduler& scheduler;
  const ServerInfo& server;
  CacheSettings settings;
  std::shared_ptr<Logger> logger;
  WallClock wall_clock;
  TaskGroup background{scheduler};
  LogicalTime last_time = 0;
  LockOwner last_lock_owner = 0;
  PageCache* pages = nullptr;

  /// The server's file systems that were seen to give two changes in one tick different versions.
  std::unordered_set<std::uint64_t> fine_grained_file_systems;
};

}  // namespace rpcrdma::client
