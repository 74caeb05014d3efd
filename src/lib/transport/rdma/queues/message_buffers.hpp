#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/rdma/queues/shared_receives.hpp"

namespace rpcrdma::transport {

/// One connection's registered buffers for inline messages. Every receive buffer is posted at all
/// times, except while it is being read, so each one backs one credit. With a shared receive queue,
/// the connection has only send buffers, and its receives are a claim on that queue.
class MessageBuffers {
 public:
  MessageBuffers(fabric::Endpoint& endpoint, std::shared_ptr<fabric::ProtectionDomain> domain,
                 std::uint32_t buffer_size, std::shared_ptr<SharedReceives> shared = nullptr)
      : endpoint_(endpoint),
        buffer_size_(buffer_size),
        shared_(std::move(shared)),
        blocks_(std::move(domain), buffer_size) {}
  MessageBuffers(const MessageBuffers&) = delete;
  MessageBuffers& operator=(const MessageBuffers&) = delete;
  ~MessageBuffers();

  /// The memory that grow() takes for so many receives.
  static std::size_t size_for(std::uint32_t receives, std::uint32_t buffer_size, bool is_shared);
  std::size_t size_for(std::uint32_t receives) const {
    return size_for(receives, buffer_size_, shared_ != nullptr);
  }

  /// Posts up to `receives` more receive buffers, and adds send buffers in proportion. `on_done`
  /// runs here or later from the loop, unless stop_growing() comes first.
  void grow(std::uint32_t receives, BufferPool::Reservation reservation,
            Function<void(Result<void, Fault>)> on_done);
  bool is_growing() const { return blocks_.is_growing(); }
  void stop_growing() { blocks_.stop_growing(); }

  std::uint32_t receives() const { return receives_; }

  /// The message of a completed Receive, which is valid until repost().
  std::span<const std::byte> received(const fabric::ReceiveCompletion& wc) const;
  Result<void, Fault> repost(const fabric::ReceiveCompletion& wc);

  std::optional<fabric::Sge> take_for_send();
  void give_back(fabric::Sge buffer);

 private:
  Result<void, Fault> adopt(std::span<const fabric::Sge> buffers, std::uint32_t receives);
  Result<void, Fault> post(fabric::Sge buffer);

  fabric::Endpoint& endpoint_;
  std::uint32_t buffer_size_;
  std::shared_ptr<SharedReceives> shared_;
  InlineBlocks blocks_;
  std::uint32_t receives_ = 0;
  std::vector<fabric::Sge> posted_;  ///< A ring, since each is posted again as it completes.
  std::size_t oldest_ = 0;
  std::vector<fabric::Sge> free_for_send_;
};

}  // namespace rpcrdma::transport
