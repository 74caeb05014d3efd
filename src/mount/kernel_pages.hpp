#pragma once

#include <fuse_lowlevel.h>

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <thread>

#include "mount/ledger.hpp"

namespace rpcrdma::mount {

/// Has the kernel drop a file's pages.
///
/// The kernel first waits for each page that is being read, and writes back each that was changed.
/// Both need the loop, so the asking is done by a thread of its own, which holds nothing meanwhile.
/// Never await a drop in a read or write: the kernel has that request's pages locked.
class KernelPages final : public client::PageCache {
 public:
  KernelPages(Scheduler& scheduler, Ledger& ledger)
      : scheduler_(scheduler), ledger_(ledger), progress_(scheduler) {}

  /// It must not be busy.
  ~KernelPages() override;

  /// Drops do nothing before start() or after close(). Go on serving requests until it is not busy.
  void start(fuse_session* session) noexcept { session_ = session; }
  void close() noexcept { session_ = nullptr; }
  bool busy() const noexcept { return done_ < asked_; }

  client::Async<void> drop(client::Interruption* interruption, const client::Node& node) override;
  bool has_reached_size(const client::Node& node) const override;
  client::Async<void> raise_size(const client::Node& node, std::byte last) override;

 private:
  struct Job {
    client::NodeId node = 0;
    std::uint64_t size = 0;  ///< If not zero, to be raised to first.
    std::byte last{};
  };

  client::Async<void> run(client::Interruption* interruption, Job job);
  void work(fuse_session* session);

  Scheduler& scheduler_;
  Ledger& ledger_;
  fuse_session* session_ = nullptr;
  std::uint64_t asked_ = 0;
  std::uint64_t done_ = 0;
  client::Condition progress_;

  std::mutex mutex_;       ///< Guards the next two.
  std::deque<Job> queue_;  ///< One for each operation that asked.
  bool ending_ = false;
  std::condition_variable wanted_;
  std::thread thread_;  ///< Started by the first drop.
};

}  // namespace rpcrdma::mount
