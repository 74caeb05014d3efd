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
  return run(interruption, {node.id});
}

bool KernelPages::has_reached_size(const client::Node& node) const {
  return ledger_.least_size(node) >= node.attributes().size;
}

/// The kernel ignores the attributes in a reply if the file was invalidated meanwhile, as by
/// another process's lock, and goes on with its old size. Only data that is stored past the end is
/// sure to move that.
client::Async<void> KernelPages::raise_size(const client::Node& node, std::byte last) {
  const Job job{node.id, node.attributes().size, last};
  co_await run(nullptr, job);
  if (node.attributes().size >= job.size) {
    ledger_.note_write(node, job.size);
  }
}

client::Async<void> KernelPages::run(client::Interruption* interruption, Job job) {
  if (session_ == nullptr) {
    co_return;
  }
  if (!thread_.joinable()) {
    thread_ = std::thread([this, session = session_] { work(session); });
  }
  {
    const std::lock_guard guard(mutex_);
    queue_.push_back(job);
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
    Job job = queue_.front();
    queue_.pop_front();
    guard.unlock();
    // These fail only if the kernel has no such inode, and so no pages of it.
    if (job.size > 0) {
      fuse_bufvec data{.count = 1, .buf = {{.size = 1, .mem = &job.last}}};
      fuse_lowlevel_notify_store(session, job.node, static_cast<off_t>(job.size - 1), &data,
                                 FUSE_BUF_NO_SPLICE);
    }
    fuse_lowlevel_notify_inval_inode(session, job.node, 0, 0);
    scheduler_.post([this] {
      ++done_;
      progress_.notify_all();
    });
    guard.lock();
  }
}

}  // namespace rpcrdma::mount
