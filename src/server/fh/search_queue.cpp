#include "server/fh/search_queue.hpp"

namespace rpcrdma::storage {

ErrnoOr<void> SearchQueue::await(std::uint64_t ino, std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (!failures_.contains(ino) && !sought_.contains(ino)) {
    if (waiting_.size() >= kCapacity) {
      return Errno{EAGAIN};
    }
    waiting_.insert(ino);
    searcher_.request();
  }
  if (!ended_.wait_for(lock, timeout,
                       [&] { return !waiting_.contains(ino) && !sought_.contains(ino); })) {
    return Errno{EAGAIN};
  }
  const auto failure = failures_.extract(ino);
  return failure ? failure.mapped() : ErrnoOr<void>();
}

bool SearchQueue::search_once() {
  std::unique_lock lock(mutex_);
  sought_.swap(waiting_);
  lock.unlock();
  const auto searched = sought_.empty() ? ErrnoOr<void>() : search_(sought_);
  lock.lock();
  if (!searched) {
    if (failures_.size() >= kCapacity) {
      failures_.clear();
    }
    for (const std::uint64_t ino : sought_) {
      failures_[ino] = searched.error();
    }
  }
  sought_.clear();
  ended_.notify_all();
  return false;
}

}  // namespace rpcrdma::storage
