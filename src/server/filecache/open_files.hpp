#pragma once

// This directory owns what the server keeps of files between calls: descriptors for I/O
// (OpenFiles), for nowait reads (HotFiles) and for NFSv4 opens and locks (HeldFiles), and directory
// snapshots. It runs on workers and on its own sweeper threads. Only the nowait methods of HotFiles
// run on the event loop. It may call fh and the basic types of vfs.

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>

#include "server/vfs/inode.hpp"
#include "server/vfs/periodic_task.hpp"

namespace rpcrdma::storage {

/// How long something may go unused before the server closes it, give or take a sweep.
inline constexpr std::chrono::milliseconds kIdleTime{2000};
inline constexpr std::chrono::milliseconds kSweepPause{500};

struct CachedFile {
  UniqueFd descriptor;
  std::uint64_t ino = 0;

  /// The file has unstable writes that a COMMIT must flush. Set it after writing, and clear it
  /// before flushing.
  std::atomic<bool> unflushed = false;
};

/// The regular files of one export that are kept open between calls, as in nfsd's file cache.
/// Thread-safe. It checks no permissions: whoever takes a file from it must.
///
/// For reading, this keeps the kernel's read-ahead going. For writing, it makes COMMIT reliable:
/// the kernel is sure to report a lost write only to a descriptor that was open at the time. With
/// none open, another program's fsync could take the report, and the COMMIT would succeed. So a
/// file stays here, where a commit finds it, until its writes have been flushed.
class OpenFiles {
 public:
  using Held = std::shared_ptr<CachedFile>;

  /// Calls in progress may each hold one more.
  static constexpr std::size_t kCapacity = 256;

  explicit OpenFiles(Function<void(CachedFile&)> flush) : flush_(std::move(flush)) {}

  /// `flags` is O_RDONLY or O_WRONLY. Null if the file is not open that way.
  Held find(const Inode& file, int flags);

  /// Caches the descriptor and returns it, or returns an earlier one for the same file. It may have
  /// to flush another file to make room.
  Held keep(const Inode& file, int flags, UniqueFd descriptor);

  /// Call it before an unlink: on NFS and FUSE, unlinking an open file causes a silly rename.
  void close_if_flushed(const Inode& file);

  /// Call it when a file has lost its last name, so that its space is freed at once.
  void forget(const Inode& file);

  bool empty();
  bool any_unflushed();

 private:
  using Clock = std::chrono::steady_clock;

  /// An open file's inode number cannot be reused, except on FUSE; hence the birth time.
  using Key =
      std::tuple<std::uint32_t, std::uint32_t, std::uint64_t, std::int64_t, std::uint32_t, int>;

  struct Kept {
    Held file;
    Clock::time_point used;
  };

  static Key key(const Inode& file, int flags);

  /// Flushes and closes the file that has gone unused longest, if that is since before `limit` and
  /// more than `spared` are open. Returns whether there was one.
  bool retire_oldest(Clock::time_point limit, std::size_t spared);
  bool sweep();

  Function<void(CachedFile&)> flush_;
  std::mutex mutex_;  ///< Never held while a file is flushed or closed.
  std::map<Key, Kept> files_;
  PeriodicTask sweeper_{kSweepPause, [this] { return sweep(); }};
};

}  // namespace rpcrdma::storage
