#pragma once

#include <cstdint>
#include <memory>

#include "lib/transport/rdma/queues/inline_blocks.hpp"

namespace rpcrdma::transport {

/// The shared receive queue of a server's connections on one device, and its buffers. It grows
/// toward one buffer for each credit, up to a limit. Past that the credits are oversubscribed: a
/// buffer is free again as soon as its message has been read, and a client that finds none retries.
class SharedReceives {
 public:
  /// Null if the device or the budget allows none.
  static std::shared_ptr<SharedReceives> create(Scheduler& scheduler, BufferPool& pool,
                                                std::shared_ptr<BufferPool::MrPool> mr_pool,
                                                const fabric::DeviceInfo& device,
                                                std::uint32_t buffer_size);
  SharedReceives(const SharedReceives&) = delete;
  SharedReceives& operator=(const SharedReceives&) = delete;
  ~SharedReceives();

  const std::shared_ptr<fabric::SharedReceiveQueue>& queue() const { return queue_; }

  /// Whether a new connection in this MrPool should use it.
  bool serves(const BufferPool::MrPool& mr_pool) const;

  void add_credits(std::uint32_t count);
  void remove_credits(std::uint32_t count) { credits_ -= count; }

 private:
  SharedReceives(Scheduler& scheduler, BufferPool& pool,
                 std::shared_ptr<BufferPool::MrPool> mr_pool, std::uint32_t buffer_size);

  bool grow();
  void retry_later();

  BufferPool& pool_;
  std::shared_ptr<BufferPool::MrPool> mr_pool_;
  std::uint32_t buffer_size_;
  InlineBlocks blocks_;
  std::shared_ptr<fabric::SharedReceiveQueue> queue_;
  std::uint32_t depth_ = 0;
  std::uint32_t buffers_ = 0;
  std::size_t credits_ = 0;
  Timer retry_;
};

}  // namespace rpcrdma::transport
