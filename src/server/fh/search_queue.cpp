#include "server/fh/search_queue.hpp"

namespace rpcrdma::storage {

Outcome<void> SearchQueue::await(std::uint64_t inode, std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  if (!failures_.contains(inode) && !sought_.contains(inode)) {
    if (waiting_.size() >= kCapacity) {
      return Errno{EAGAIN};
    }
    waiting_.insert(inode);
    searcher_.request();
  }
  if (!ended_.wait_for(lock, patience,
                       [&] { return !waiting_.contains(inode) && !sought_.contains(inode); })) {
    return Errno{EAGAIN};
  }
  const auto failure = failures_.extract(inode);
  return failure ? failure.mapped() : Outcome<void>();
}

bool SearchQueue::search_once() {
  std::unique_lock lock(mutex_);
  sought_.swap(waiting_);
  lock.unlock();
  const auto searched = sought_.empty() ? Outcome<void>() : search_(sought_);
  lock.lock();
  if (!searched) {
    if (failures_.size() >= kCapacity) {
      failures_.clear();
    }
    for (const std::uint64_t inode : sought_) {
      failures_[inode] = searched.error();
    }
  }
  sought_.clear();
  ended_.notify_all();
  return false;
}

}  // namespace rpcrdma::storage
