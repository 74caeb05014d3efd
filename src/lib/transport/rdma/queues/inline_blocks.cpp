#include "lib/transport/rdma/queues/inline_blocks.hpp"

namespace rpcrdma::transport {

InlineBlocks::~InlineBlocks() { domain_->release_later(std::move(blocks_)); }

void InlineBlocks::grow(std::uint32_t count, BufferPool::Reservation reservation,
                        Function<void(Buffers)> on_done) {
  reservations_.push_back(std::move(reservation));
  growing_by_ = count;
  on_grown_ = std::move(on_done);
  growth_.emplace(
      domain_, PendingRegistration::Purpose::connection,
      [size = std::size_t{count} * buffer_size_](fabric::ProtectionDomain& domain) {
        return RegisteredPages::create(domain, size, {.local_write = true},
                                       Pages::Lifetime::long_lived);
      },
      [this] { finish_growing(); });
  if (growth_->is_ready()) {
    finish_growing();
  }
}

void InlineBlocks::finish_growing() {
  Result<RegisteredPages, Fault> memory = growth_->take();
  growth_.reset();
  const auto on_done = std::move(on_grown_);
  if (!memory) {
    reservations_.pop_back();
    on_done(memory.error());
    return;
  }
  const RegisteredPages& block = blocks_->emplace_back(std::move(*memory));
  std::vector<fabric::Sge> buffers(growing_by_);
  for (std::size_t index = 0; index < buffers.size(); ++index) {
    buffers[index] = {block.pages.bytes().data() + index * buffer_size_, buffer_size_,
                      block.region->lkey()};
  }
  on_done(std::move(buffers));
}

}  // namespace rpcrdma::transport
