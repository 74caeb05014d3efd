#pragma once

#include <chrono>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "server/vfs/inode.hpp"

namespace rpcrdma::storage {

/// Whether a listing that resumes at a directory offset can skip or repeat names that stayed. On
/// overlayfs, ramfs and tmpfs before Linux 6.6, offsets count entries. Later tmpfs (seen on 6.12)
/// moves a replaced name to the front with its old offset, so resuming there starts again.
bool has_unstable_offsets(const Inode& root);

/// Lists such directories by cookies that are hashes of the names, and so hold across changes and
/// restarts. That takes the whole directory in order, which is kept between pages. Thread-safe.
class DirectorySnapshots {
 public:
  static constexpr std::size_t kCapacity = 16;

  /// As read_names().
  ErrnoOr<bool> read(const Inode& directory, std::uint64_t cookie,
                     const Function<bool(ListedName)>& visit);

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    std::uint64_t cookie = 0;
    std::uint64_t ino = 0;
    std::string name;
  };

  struct Snapshot {
    std::uint64_t ino = 0;
    Timestamp ctime;
    Clock::time_point worth_renewing;  ///< From when a changed directory is read again.
    std::vector<Entry> entries;        ///< By cookie.
  };
  using SnapshotPtr = std::shared_ptr<const Snapshot>;

  static ErrnoOr<SnapshotPtr> take(const Inode& directory);

  /// Removes the directory's snapshot from the list and returns it, or null.
  SnapshotPtr extract(std::uint64_t ino);

  std::mutex mutex_;
  std::list<SnapshotPtr> kept_;  ///< For unfinished listings, the latest first.
};

}  // namespace rpcrdma::storage
