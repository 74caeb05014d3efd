#pragma once

// This directory holds what the whole client builds on: coroutines and their waits, the types that
// belong to no NFS version, and the Context that a mount's parts share. Everything runs on the
// mount's event loop, and calls only nfs/common and the library's public interface. The Context
// also refers to the ServerInfo of client/protocol, and to the Journal.

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_set>

#include "client/core/types.hpp"
#include "client/journal/receipt.hpp"
#include "client/protocol/server_info.hpp"
#include "rpcrdma/log.hpp"

namespace rpcrdma::client {

/// As `acregmin` and `acregmax`: attributes are cached for `min` at first, and for longer, up to
/// `max`, while they stay the same.
struct CacheTimes {
  Duration min;
  Duration max;
};

/// Which dentries are cached: the option `lookupcache`.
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
  bool squashes_all = false;    ///< The server maps all users to one.
  bool server_appends = false;  ///< The server is ours, and may take an nfs::Append.

  /// The most inodes to cache, beyond those that are in use.
  std::size_t max_inodes = 131072;

  /// The most data, over all files, that may be accepted and not yet committed.
  std::size_t write_behind_size = std::size_t{128} << 20;

  /// Set only on a soft mount: how long work waits behind an abandoned call before it fails too.
  std::optional<Duration> soft_timeout;

  Journal* journal = &Journal::none();
};

/// A counter that orders events on one mount. Take a value before each call: the reply may be older
/// than anything that happened at a later value.
using LogicalTime = std::uint64_t;

using WallTime = std::chrono::system_clock::time_point;
using WallClock = Function<WallTime()>;

struct Inode;

/// The kernel's cached pages and size of a file, which programs see before any cache of ours.
class PageCache {
 public:
  /// Whether the kernel's inode lock (i_rwsem), which keeps write(2) out, is already held.
  enum class InodeLock : std::uint8_t {
    free,
    held,  ///< By the system call that we are serving.
  };

  virtual ~PageCache() = default;

  /// Makes the kernel send us the pages that were changed through mappings. Unless it is
  /// interrupted, they have all arrived when it ends. `user` is a process that has the file open,
  /// or zero.
  virtual Async<void> write_back(Interruption* interruption, Inode& inode, InodeLock lock,
                                 pid_t user) = 0;

  /// Makes the kernel's pages and size agree with the inode's attributes, as a new holder of a lock
  /// needs.
  virtual Async<void> revalidate(Inode& inode, pid_t user) = 0;

  /// Drops all the file's pages, in the background.
  virtual void invalidate(Inode& inode) = 0;
};

/// What all the parts of one mount share.
struct Context {
  LogicalTime next_time() noexcept { return ++last_time; }

  Journal& journal() const noexcept { return *settings.journal; }

  /// What a predecessor's calls did for the caller's request.
  AsyncResult<Receipt::Outcome> earlier_outcome(const Caller& caller) const;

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

  /// The server's file systems that were seen to give different change attributes to two changes
  /// within one clock tick.
  std::unordered_set<std::uint64_t> fine_grained_file_systems;
};

}  // namespace rpcrdma::client
