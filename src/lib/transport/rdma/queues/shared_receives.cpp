#include "lib/transport/rdma/queues/shared_receives.hpp"

#include <algorithm>

namespace rpcrdma::transport {
namespace {

constexpr std::uint32_t kFirstBuffers = 64;
constexpr std::size_t kMostBuffers = 4096;

}  // namespace

std::shared_ptr<SharedReceives> SharedReceives::create(Scheduler& scheduler, BufferPool& pool,
                                                       std::shared_ptr<BufferPool::MrPool> mr_pool,
                                                       const fabric::DeviceInfo& device,
                                                       std::uint32_t buffer_size) {
  const auto depth = static_cast<std::uint32_t>(std::min(
      {kMostBuffers, pool.budget() / 16 / buffer_size, std::size_t{device.max_shared_depth}}));
  auto queue = depth >= kFirstBuffers ? mr_pool->domain()->create_shared_queue(depth) : nullptr;
  if (!queue) {
    return nullptr;
  }
  std::shared_ptr<SharedReceives> self(
      new SharedReceives(scheduler, pool, std::move(mr_pool), buffer_size));
  self->queue_ = std::move(queue);
  self->depth_ = depth;
  return self->grow() ? self : nullptr;
}

SharedReceives::SharedReceives(Scheduler& scheduler, BufferPool& pool,
                               std::shared_ptr<BufferPool::MrPool> mr_pool,
                               std::uint32_t buffer_size)
    : pool_(pool),
      mr_pool_(std::move(mr_pool)),
      buffer_size_(buffer_size),
      blocks_(mr_pool_->domain(), buffer_size),
      retry_(scheduler) {}

SharedReceives::~SharedReceives() { mr_pool_->domain()->release_later(std::move(queue_)); }

bool SharedReceives::serves(const BufferPool::MrPool& mr_pool) const {
  return &mr_pool == mr_pool_.get() && !queue_->is_depleted() &&
         (buffers_ > 0 || blocks_.is_growing());
}

void SharedReceives::add_credits(std::uint32_t count) {
  credits_ += count;
  if (credits_ > buffers_ && buffers_ < depth_ && !blocks_.is_growing() && !retry_.armed() &&
      !grow()) {
    retry_later();
  }
}

/// Clients that find no buffer at all wait without limit, so this cannot wait for more of them.
void SharedReceives::retry_later() {
  retry_.start(std::chrono::seconds(1), [this] { add_credits(0); });
}

bool SharedReceives::grow() {
  const std::uint32_t count = std::min(std::max(buffers_, kFirstBuffers), depth_ - buffers_);
  auto reservation = pool_.reserve_spare(round_to_pages(std::size_t{count} * buffer_size_));
  if (!reservation) {
    return false;
  }
  blocks_.grow(count, std::move(*reservation), [this](const InlineBlocks::Buffers& added) {
    if (added) {
      std::ranges::for_each(*added, [this](fabric::Sge buffer) { queue_->add(buffer); });
      buffers_ += static_cast<std::uint32_t>(added->size());
      add_credits(0);
    } else {
      retry_later();
    }
  });
  return true;
}

}  // namespace rpcrdma::transport
