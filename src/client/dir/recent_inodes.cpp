#include "client/dir/recent_inodes.hpp"

#include <algorithm>

namespace rpcrdma::client {

void RecentInodes::keep(InodePtr inode) {
  kept_.push_back({std::move(inode), context_.scheduler.now() + kLifetime});
  if (kept_.size() > context_.settings.max_inodes / 4) {
    kept_.pop_front();
  }
  if (!timer_.armed()) {
    timer_.start(kLifetime, [this] { expire(); });
  }
}

void RecentInodes::expire() {
  const TimePoint now = context_.scheduler.now();
  while (!kept_.empty() && kept_.front().until <= now) {
    kept_.pop_front();
  }
  if (!kept_.empty()) {
    timer_.start(std::max(kept_.front().until - now, kLifetime / 10), [this] { expire(); });
  }
}

}  // namespace rpcrdma::client
