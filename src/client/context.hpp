#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>

#include "client/protocol.hpp"
#include "rpcrdma/log.hpp"

namespace rpcrdma::client {

/// Attributes are trusted for `least` at first, and for longer while they stay the same.
struct CacheTimes {
  Duration least;
  Duration most;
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

  /// The most files and directories to remember, beyond those that are in use.
  std::size_t max_nodes = 131072;

  /// The most data, over all files, that may be accepted and not yet committed.
  std::size_t write_behind_size = std::size_t{128} << 20;

  /// On a soft mount, how long work waits behind a call that was given up before it fails too.
  std::optional<Duration> fence_patience;
};

/// Orders events on one mount. One taken before a call shows what its reply may be older than.
using Ticket = std::uint64_t;

using WallTime = std::chrono::system_clock::time_point;
using WallClock = Function<WallTime()>;

struct Node;

/// The kernel's copies of file data, which lie above every cache of ours.
class PageCache {
 public:
  virtual ~PageCache() = default;

  /// Has the file's changed pages written to us, and then has all its pages and attributes dropped.
  /// Unless it is interrupted, that is done when it ends.
  virtual Async<void> drop(Interruption* interruption, const Node& node) = 0;

  /// Whether the kernel is sure to take the file for at least as large as the node says.
  virtual bool has_reached_size(const Node& node) const = 0;

  /// Makes it so, which takes the file's last byte.
  virtual Async<void> raise_size(const Node& node, std::byte last) = 0;
};

/// What all the parts of one mount share.
struct Context {
  Ticket ticket() noexcept { return ++last_ticket; }

  void log(LogRecord record) const {
    if (logger) {
      logger->write(std::move(record));
    }
  }

  Scheduler& scheduler;
  Protocol& protocol;
  CacheSettings settings;
  std::shared_ptr<Logger> logger;
  WallClock wall_clock;
  TaskGroup background{scheduler};
  Ticket last_ticket = 0;
  LockOwner last_lock_owner = 0;
  PageCache* pages = nullptr;
};

}  // namespace rpcrdma::client
