#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "server/service/descriptor_store.hpp"
#include "server/v4/state/tables.hpp"
#include "server/vfs/periodic_task.hpp"

namespace rpcrdma::server::v4 {

/// Has a DescriptorStore hold each descriptor that carries clients' locks, from before its first
/// lock. So neither a stop nor a crash releases one to a local program. Thread-safe; every call may
/// block. Without a store it only passes descriptors through.
///
/// The store is slow, so a descriptor stays in it for a while after its last lock, for the next.
class StoredLocks {
 public:
  /// As the unit's FileDescriptorStoreMax. systemd compares each descriptor with all the others.
  static constexpr std::size_t kCapacity = 1024;

  StoredLocks(std::shared_ptr<DescriptorStore> store, Function<bool()> awaits_locks);

  /// Gives the mirror, whose mutex must be held, a descriptor that is open as `opened` is: one that
  /// is stored for this file if there is any, and otherwise `opened` itself.
  void attach(state::LockMirror& mirror, const state::FileKey& file, storage::LockableFile opened);

  /// The same with a descriptor that an earlier server stored, keeping its locks. Returns false if
  /// there is none.
  bool attach_earlier(state::LockMirror& mirror, const state::FileKey& file);

  /// From now on, locks of earlier servers that nobody has claimed are released once none is
  /// awaited.
  void begin_sweeping() { sweeper_.request(); }

 private:
  using Clock = std::chrono::steady_clock;

  struct Stored {
    std::string name;
    storage::LockableFile descriptor;
    std::weak_ptr<const void> user;  ///< LockMirror::stored
    Clock::time_point last_used;
    bool is_earlier = false;  ///< From an earlier server, whose locks may yet be reclaimed.
  };

  /// Null if none is free. Needs the lock.
  Stored* find_free(const state::FileKey& file, bool exclusive);

  /// Returns false if the process is out of descriptors. Needs the lock.
  static bool attach_copy(Stored& stored, state::LockMirror& mirror);

  bool sweep();

  const std::shared_ptr<DescriptorStore> store_;
  Function<bool()> awaits_locks_;

  std::mutex mutex_;  ///< Never held across anything that can block.
  std::multimap<state::FileKey, Stored> stored_;
  storage::PeriodicTask sweeper_{std::chrono::milliseconds(250), [this] { return sweep(); }};
};

}  // namespace rpcrdma::server::v4
