#pragma once

#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "server/exports/export_volume.hpp"
#include "server/fh/handle_index.hpp"
#include "server/vfs/periodic_task.hpp"

namespace rpcrdma::storage {

/// The file systems and btrfs subvolumes below one export, for `crossmnt`. Each is a volume of its
/// own, and the index says where it joins the one above. That way is walked again for every call,
/// so a branch that has been unmounted or moved out is stale at once. An idle one is let go, so
/// that it can be unmounted. Thread-safe; call it as the daemon.
class Branches {
 public:
  /// The branches from the export down to one of them.
  using Trail = std::vector<std::shared_ptr<Volume>>;

  static constexpr std::size_t kMaxDepth = 16;
  static constexpr std::size_t kCapacity = 256;

  explicit Branches(Volume& trunk) : trunk_(trunk) {}

  Outcome<Trail> find(HandleIndex& index, BranchId id, std::size_t depth = 1);

  /// Enters the branch whose root is `name` in `directory`, which is in `above`. Gives EXDEV for
  /// what cannot be one: a mounted file, a file system with no lasting identity, such as /proc, or
  /// a second mount of a branch, whose flags might differ from the first's.
  Outcome<std::shared_ptr<Volume>> enter(HandleIndex& index, Volume& above, const Node& directory,
                                         const std::string& name);

 private:
  using Clock = std::chrono::steady_clock;

  struct Kept {
    std::shared_ptr<Volume> volume;
    Clock::time_point used;
  };

  /// The volume of the branch `id`, if that is what `root` is the root of.
  Outcome<std::shared_ptr<Volume>> volume_at(HandleIndex& index, BranchId id, Node root);

  /// Lets go of the branches that nothing has used since `limit`. Returns how many are left.
  std::size_t release_unused(Clock::time_point limit);

  Volume& trunk_;
  std::mutex mutex_;
  std::map<BranchId, Kept> kept_;
  Chore sweeper_{kSweepPause, [this] { return release_unused(Clock::now() - kIdleTime) > 0; }};
};

}  // namespace rpcrdma::storage
