#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "server/exports/export.hpp"
#include "server/fh/handle_index.hpp"
#include "server/vfs/periodic_task.hpp"

namespace rpcrdma::storage {

/// The file systems and btrfs subvolumes below one export, for `crossmnt`. Each submount is an
/// Export of its own, and the handle index records where it is mounted. That path is walked again
/// for every call, so a submount that has been unmounted or moved out is stale at once. An idle
/// submount is closed, so that it can be unmounted. Thread-safe. Call it with the daemon's own
/// credentials.
class Submounts {
 public:
  /// The submounts from the parent export down to the one that was asked for.
  using Chain = std::vector<std::shared_ptr<Export>>;

  static constexpr std::size_t kMaxDepth = 16;
  static constexpr std::size_t kCapacity = 256;

  explicit Submounts(Export& parent) : parent_(parent) {}

  ErrnoOr<Chain> find(HandleIndex& index, SubmountId id, std::size_t depth = 1);

  /// Enters the submount whose root is `name` in `directory`, which is in `above`. Returns EXDEV
  /// for what cannot be one: a mounted file, a file system with no lasting identity, such as /proc,
  /// or a second mount of a submount, whose flags might differ from the first's.
  ErrnoOr<std::shared_ptr<Export>> enter(HandleIndex& index, Export& above, const Inode& directory,
                                         const std::string& name);

 private:
  using Clock = std::chrono::steady_clock;

  struct Kept {
    std::shared_ptr<Export> exp;
    Clock::time_point used;
  };

  /// The Export of the submount `id`, if `root` is still that submount's root.
  ErrnoOr<std::shared_ptr<Export>> export_at(HandleIndex& index, SubmountId id, Inode root);

  /// Closes the submounts that nothing has used since `limit`. Returns how many are left.
  std::size_t release_unused(Clock::time_point limit);

  Export& parent_;
  std::mutex mutex_;
  std::map<SubmountId, Kept> kept_;
  PeriodicTask sweeper_{kSweepPause,
                        [this] { return release_unused(Clock::now() - kIdleTime) > 0; }};
};

}  // namespace rpcrdma::storage
