#pragma once

#include <chrono>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "storage/node.hpp"

namespace rpcrdma::storage {

/// Whether the file system's directory offsets count entries, so that removing one moves the rest.
bool has_unstable_offsets(const Node& root);

/// Lists such directories by cookies that are hashes of the names, and so hold across changes and
/// restarts. That takes the whole directory in order, which is kept between pages. Thread-safe.
class DirectorySnapshots {
 public:
  static constexpr std::size_t kCapacity = 16;

  /// As read_names().
  Outcome<bool> read(const Node& directory, std::uint64_t cookie,
                     const Function<bool(ListedName)>& visit);

 private:
  using Clock = std::chrono::steady_clock;

  struct Entry {
    std::uint64_t cookie = 0;
    std::uint64_t inode = 0;
    std::string name;
  };

  struct Snapshot {
    std::uint64_t inode = 0;
    Timestamp changed;
    Clock::time_point worth_renewing;  ///< If the directory has changed.
    std::vector<Entry> entries;        ///< By cookie.
  };
  using SnapshotPtr = std::shared_ptr<const Snapshot>;

  static Outcome<SnapshotPtr> take(const Node& directory);

  /// Takes the directory's out of the list, if it is there.
  SnapshotPtr extract(std::uint64_t inode);

  std::mutex mutex_;
  std::list<SnapshotPtr> kept_;  ///< Of unfinished listings, the latest first.
};

}  // namespace rpcrdma::storage
