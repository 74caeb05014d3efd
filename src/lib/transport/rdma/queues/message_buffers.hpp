#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/memory/buffer_pool.hpp"

namespace rpcrdma::transport {

/// One connection's registered buffers for inline messages. Every receive buffer is posted at all
/// times, except while it is being read, so each one backs one credit.
class MessageBuffers {
 public:
  MessageBuffers(fabric::Endpoint& endpoint, fabric::ProtectionDomain& domain,
                 std::uint32_t buffer_size)
      : endpoint_(endpoint), domain_(domain), buffer_size_(buffer_size) {}

  /// The memory that grow() takes for so many receives.
  static std::size_t size_for(std::uint32_t receives, std::uint32_t buffer_size);
  std::size_t size_for(std::uint32_t receives) const { return size_for(receives, buffer_size_); }

  /// Posts up to `receives` more receive buffers, and adds send buffers in proportion.
  Result<void, Fault> grow(std::uint32_t receives, BufferPool::Reservation reservation);

  std::uint32_t receives() const { return static_cast<std::uint32_t>(posted_.size()); }

  /// The message in the oldest receive, copied out. Its buffer is posted again at once.
  Result<Buffer, Fault> take_received(std::uint32_t length);

  std::optional<fabric::Sge> take_for_send();
  void give_back(fabric::Sge buffer);

 private:
  struct Block {
    BufferPool::Reservation reservation;
    RegisteredPages memory;
  };

  Result<void, Fault> post(fabric::Sge buffer);

  fabric::Endpoint& endpoint_;
  fabric::ProtectionDomain& domain_;
  std::uint32_t buffer_size_;
  std::vector<Block> blocks_;
  std::deque<fabric::Sge> posted_;
  std::vector<fabric::Sge> free_for_send_;
};

}  // namespace rpcrdma::transport
