#include "client/fuse/cache/inode_shrinker.hpp"

#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/mount.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>

#include "client/fuse/kernel/blocking_jobs.hpp"
#include "client/fuse/kernel/mount_point.hpp"
#include "support/executor.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {
namespace {

/// FUSE_NOTIFY_PRUNE and its header, which Debian 12's kernel headers lack.
constexpr std::int32_t kNotifyPrune = 9;
struct PruneHeader {
  std::uint32_t count = 0;
  std::uint32_t padding = 0;
  std::uint64_t spare = 0;
};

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

void InodeShrinker::start(int device, std::string mount_point) {
  device_ = device;
  file_system_ = file_system_of(AT_FDCWD, mount_point.c_str());
  mount_point_ = std::move(mount_point);
}

void InodeShrinker::keep_to_limit() {
  const std::size_t count = fuse_inodes_.size();
  const std::size_t round = max_inodes_ / kRoundsPerLimit;
  // The FORGETs come later, and the kernel keeps what is in use. So ask again only after further
  // growth.
  threshold_ = std::max(max_inodes_, std::min(threshold_, count + round));
  if (count <= threshold_ || device_ < 0) {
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
  PruneHeader header{.count = static_cast<std::uint32_t>(nodeids.size())};
  fuse_out_header notice{
      .len = static_cast<std::uint32_t>(sizeof notice + sizeof header + nodeids.size_bytes()),
      .error = kNotifyPrune};
  const std::array<iovec, 3> parts{
      {{&notice, sizeof notice},
       {&header, sizeof header},
       {const_cast<client::NodeId*>(nodeids.data()), nodeids.size_bytes()}}};
  return ::writev(device_, parts.data(), parts.size()) >= 0 || errno != EINVAL;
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
