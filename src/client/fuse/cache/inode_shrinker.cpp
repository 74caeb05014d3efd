#include "client/fuse/cache/inode_shrinker.hpp"

#include <fcntl.h>
#include <sys/mount.h>

#include <algorithm>

#include "client/fuse/kernel/blocking_jobs.hpp"
#include "client/fuse/kernel/mount_point.hpp"
#include "support/executor.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {
namespace {

/// Each round asks the kernel to drop this fraction of the limit, beyond the excess.
constexpr std::size_t kRoundsPerLimit = 16;

/// An open mount point keeps the mount busy, so the descriptor is closed again at once.
UniqueFd pick_for_reconfiguring(const std::string& mount_point, dev_t expected) {
  const UniqueFd root(::open(mount_point.c_str(), O_PATH | O_CLOEXEC));
  if (!root || file_system_of(root.get(), "") != expected) {
    return {};
  }
  return UniqueFd(::fspick(root.get(), "", FSPICK_CLOEXEC | FSPICK_EMPTY_PATH));
}

}  // namespace

void InodeShrinker::start(std::string mount_point, dev_t file_system) {
  file_system_ = file_system;
  mount_point_ = std::move(mount_point);
}

void InodeShrinker::keep_to_limit() {
  const std::size_t count = fuse_inodes_.size();
  const std::size_t round = max_inodes_ / kRoundsPerLimit;
  // The FORGETs come later, and the kernel keeps what is in use. So ask again only after further
  // growth.
  threshold_ = std::max(max_inodes_, std::min(threshold_, count + round));
  if (count <= threshold_ || mount_point_.empty()) {
    return;
  }
  threshold_ = count + round;
  can_prune_ = can_prune_ && prune(fuse_inodes_.pick_idle(count - max_inodes_ + round));
  // Pruning does not free a directory that has a negative dentry in the kernel.
  if (!can_prune_ || count > max_inodes_ + max_inodes_ / 2) {
    drop_all_unused();
  }
}

bool InodeShrinker::prune(std::span<const client::NodeId> nodeids) const {
  const PruneOut header{.count = static_cast<std::uint32_t>(nodeids.size())};
  return channel_.notify(kNotifyPrune, view_of(header), std::as_bytes(nodeids)) != EINVAL;
}

/// The kernel first writes dirty pages back, and the loop must be free to serve those WRITEs. So
/// this runs on another thread, which owns all that it uses and is never waited for.
void InodeShrinker::drop_all_unused() {
  if (dropping_->exchange(true)) {
    return;
  }
  const auto started = run_in_background(
      "trim", [path = mount_point_, expected = file_system_, dropping = dropping_] {
        leave_descriptor_table();
        if (const UniqueFd context = pick_for_reconfiguring(path, expected)) {
          (void)::fsconfig(context.get(), FSCONFIG_CMD_RECONFIGURE, nullptr, nullptr, 0);
        }
        dropping->store(false);
      });
  if (!started) {
    dropping_->store(false);  // The next round tries again.
  }
}

}  // namespace rpcrdma::mount
