#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "lib/transport/memory/buffer_pool.hpp"
#include "lib/transport/memory/pending_registration.hpp"

namespace rpcrdma::transport {

/// Registered memory that is cut into buffers for inline messages. It grows by one block at a time.
class InlineBlocks {
 public:
  using Buffers = Result<std::vector<fabric::Sge>, Fault>;

  InlineBlocks(std::shared_ptr<fabric::ProtectionDomain> domain, std::uint32_t buffer_size)
      : domain_(std::move(domain)), buffer_size_(buffer_size) {}
  InlineBlocks(const InlineBlocks&) = delete;
  InlineBlocks& operator=(const InlineBlocks&) = delete;
  ~InlineBlocks();

  /// Not while it is growing. `on_done` gets the new buffers, here or later from the loop.
  void grow(std::uint32_t count, BufferPool::Reservation reservation,
            Function<void(Buffers)> on_done);
  bool is_growing() const { return growth_.has_value(); }

  /// `on_done` does not run.
  void stop_growing() { growth_.reset(); }

 private:
  void finish_growing();

  std::shared_ptr<fabric::ProtectionDomain> domain_;
  std::uint32_t buffer_size_;
  std::vector<BufferPool::Reservation> reservations_;
  std::shared_ptr<std::vector<RegisteredPages>> blocks_ =
      std::make_shared<std::vector<RegisteredPages>>();

  std::optional<PendingRegistration> growth_;
  std::uint32_t growing_by_ = 0;
  Function<void(Buffers)> on_grown_;
};

}  // namespace rpcrdma::transport
