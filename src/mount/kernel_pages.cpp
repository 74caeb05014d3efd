#include "mount/kernel_pages.hpp"

namespace rpcrdma::mount {

KernelPages::~KernelPages() {
  if (thread_.joinable()) {
    {
      const std::lock_guard guard(mutex_);
      ending_ = true;
    }
    wanted_.notify_one();
    thread_.join();
  }
}

client::Async<void> KernelPages::drop(client::Interruption* interruption,
                                      const client::Node& node) {
  if (session_ == nullptr) {
    co_return;
  }
  if (!thread_.joinable()) {
    thread_ = std::thread([this, session = session_] { work(session); });
  }
  {
    const std::lock_guard guard(mutex_);
    queue_.push_back(node.id);
  }
  wanted_.notify_one();
  for (const std::uint64_t mine = ++asked_; done_ < mine && !client::interrupted(interruption);) {
    co_await progress_.wait(interruption);
  }
}

void KernelPages::work(fuse_session* session) {
  std::unique_lock guard(mutex_);
  while (true) {
    wanted_.wait(guard, [this] { return ending_ || !queue_.empty(); });
    if (ending_) {
      return;
    }
    const client::NodeId id = queue_.front();
    queue_.pop_front();
    guard.unlock();
    // It fails only if the kernel has no such inode, and so no pages of it.
    fuse_lowlevel_notify_inval_inode(session, id, 0, 0);
    scheduler_.post([this] {
      ++done_;
      progress_.notify_all();
    });
    guard.lock();
  }
}

}  // namespace rpcrdma::mount
