#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "fabric/fabric.hpp"
#include "transport/memory/buffer_pool.hpp"

namespace rpcrdma::transport {

/// One connection's registered buffers for inline messages. Every receive buffer is posted at all
/// times, except while it is being read, so the count of them is the count of credits to give.
class MessageBuffers {
 public:
  MessageBuffers(fabric::Endpoint& endpoint, fabric::Domain& domain, BufferPool& pool,
                 std::uint32_t buffer_size)
      : endpoint_(endpoint), domain_(domain), pool_(pool), buffer_size_(buffer_size) {}

  /// Posts up to `receives` more receive buffers, and adds send buffers in proportion.
  Result<void, Fault> grow(std::uint32_t receives, BufferPool::Need need);

  std::uint32_t receives() const { return static_cast<std::uint32_t>(posted_.size()); }

  /// The message in the oldest receive, copied out. Its buffer is posted again at once.
  Result<Buffer, Fault> take_received(std::uint32_t length);

  std::optional<fabric::LocalSegment> take_for_send();
  void give_back(fabric::LocalSegment buffer);

 private:
  struct Block {
    BufferPool::Reservation reservation;
    RegisteredPages memory;
  };

  Result<void, Fault> post(fabric::LocalSegment buffer);

  fabric::Endpoint& endpoint_;
  fabric::Domain& domain_;
  BufferPool& pool_;
  std::uint32_t buffer_size_;
  std::vector<Block> blocks_;
  std::deque<fabric::LocalSegment> posted_;
  std::vector<fabric::LocalSegment> free_for_send_;
};

}  // namespace rpcrdma::transport
