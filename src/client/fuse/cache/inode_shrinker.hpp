#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "client/fuse/cache/fuse_inode.hpp"
#include "client/fuse/device/fuse_device.hpp"

namespace rpcrdma::mount {

/// Makes the kernel FORGET unused inodes once there are too many. We must keep an Inode for as long
/// as the kernel has its own, and the kernel would keep those until the machine runs out of memory.
///
/// Linux 6.18 can be asked to drop chosen inodes. On older kernels, root can have all unused inodes
/// dropped by reconfiguring the mount with no change. Invalidating dentries would work on any
/// kernel, but it also hits those in use: it unmounts what is mounted on them, and breaks
/// getcwd(3).
class InodeShrinker {
 public:
  InodeShrinker(FuseChannel& channel, FuseInodeTable& fuse_inodes, std::size_t max_inodes) noexcept
      : channel_(channel),
        fuse_inodes_(fuse_inodes),
        max_inodes_(max_inodes),
        threshold_(max_inodes) {}

  /// Call it as soon as the file system is mounted. `file_system` is its device number.
  void start(std::string mount_point, dev_t file_system);

  /// Call it with each request. It is cheap while there is nothing to do.
  void keep_to_limit();

 private:
  bool prune(std::span<const client::NodeId> nodeids) const;
  void drop_all_unused();

  FuseChannel& channel_;
  FuseInodeTable& fuse_inodes_;
  std::size_t max_inodes_;
  std::size_t threshold_;
  std::string mount_point_;
  dev_t file_system_ = 0;
  bool can_prune_ = true;
  std::shared_ptr<std::atomic_bool> dropping_ = std::make_shared<std::atomic_bool>(false);
};

}  // namespace rpcrdma::mount
