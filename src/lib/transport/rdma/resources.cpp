#include "lib/transport/rdma/resources.hpp"

#include "lib/transport/rdma/queues/message_buffers.hpp"

namespace rpcrdma::transport {

SharedResources::SharedResources(Scheduler& scheduler, fabric::Fabric& fabric, Settings settings)
    : scheduler_(scheduler),
      settings_(std::move(settings)),
      pool_(scheduler, settings_.memory_budget, settings_.tuning.slab_size),
      quotas_(scheduler, {.capacity = [this] { return pool_.capacity(); },
                          .has_own_queue = [this] { return pool_.has_queue(); }}),
      chooser_(scheduler, fabric, settings_) {}

Result<std::shared_ptr<BufferPool::MrPool>, Fault> SharedResources::mr_pool_for_client(
    fabric::Endpoint& endpoint, MemoryRegistration method) {
  return new_mr_pool(endpoint, mr_access_for(method));
}

Result<std::shared_ptr<BufferPool::MrPool>, Fault> SharedResources::mr_pool_for_server(
    fabric::Endpoint& endpoint) {
  if (endpoint.device().read_sink_needs_remote_write) {
    return new_mr_pool(endpoint, fabric::AccessFlags{.local_write = true, .remote_write = true});
  }
  std::erase_if(shared_mr_pools_, [](const auto& mr_pool) { return mr_pool.expired(); });
  for (const auto& candidate : shared_mr_pools_) {
    if (auto mr_pool = candidate.lock(); endpoint.can_use(*mr_pool->domain())) {
      return mr_pool;
    }
  }
  auto mr_pool = new_mr_pool(endpoint, fabric::AccessFlags{.local_write = true});
  if (mr_pool) {
    shared_mr_pools_.push_back(*mr_pool);
  }
  return mr_pool;
}

bool SharedResources::is_full() const {
  const Tuning& tuning = settings_.tuning;
  return !pool_.has_room_to_reserve(MessageBuffers::size_for(
      tuning.initial_credits + tuning.reverse_credits, tuning.inline_size));
}

Result<std::shared_ptr<BufferPool::MrPool>, Fault> SharedResources::new_mr_pool(
    fabric::Endpoint& endpoint, std::optional<fabric::AccessFlags> access) {
  if (const auto fits = pool_.fit_within(endpoint.device().lockable_bytes); !fits) {
    return fits.error();
  }
  auto domain = endpoint.create_domain();
  if (!domain) {
    return domain.error();
  }
  return std::make_shared<BufferPool::MrPool>(pool_, std::move(*domain), access);
}

}  // namespace rpcrdma::transport
