#pragma once

#include <chrono>
#include <deque>

#include "client/core/context.hpp"
#include "client/inode/inode.hpp"

namespace rpcrdma::client {

/// Keeps inodes that a listing has shown and the kernel has not asked for yet. An inode that nobody
/// refers to is dropped, and its dentry with it.
class RecentInodes {
 public:
  static constexpr Duration kLifetime = std::chrono::seconds(10);

  explicit RecentInodes(Context& context) : context_(context), timer_(context.scheduler) {}

  /// The oldest makes way once they number a quarter of CacheSettings::max_inodes.
  void keep(InodePtr inode);

 private:
  struct Kept {
    InodePtr inode;
    TimePoint until;
  };

  void expire();

  Context& context_;
  std::deque<Kept> kept_;
  Timer timer_;
};

}  // namespace rpcrdma::client
