#pragma once

#include <deque>

#include "client/fuse/device/abi.hpp"
#include "client/fuse/kernel/kernel.hpp"
#include "client/inode/inode.hpp"

namespace rpcrdma::mount {

/// The kernel ends a WRITE at the end of a page that it has only in part, and sends the rest of the
/// write(2) as another. Another node's append must not come between the two, so WriteBehind waits
/// for the second. This ends that wait once it is clear that none will come.
class SplitWrites {
 public:
  static bool may_continue(nfs::ByteRange range) noexcept;

  SplitWrites(Scheduler& scheduler, Kernel& kernel) noexcept : kernel_(kernel), timer_(scheduler) {}

  /// Call it for an append that may continue.
  void add(pid_t thread, const client::InodePtr& inode);

  /// Call it for each request.
  void note(const fuse_in_header& request);

 private:
  struct Writer {
    pid_t thread = 0;
    client::NodeId nodeid = 0;
    std::weak_ptr<client::Inode> inode;
  };

  /// Returns whether the writer is still waited for.
  static bool end_write_if(const Writer& writer, bool has_ended);
  void look_at_threads();

  Kernel& kernel_;
  Timer timer_;
  std::deque<Writer> writers_;
};

}  // namespace rpcrdma::mount
