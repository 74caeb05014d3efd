#include "lib/transport/rdma/resources.hpp"

#include "lib/transport/rdma/queues/message_buffers.hpp"

namespace rpcrdma::transport {

SharedResources::SharedResources(Scheduler& scheduler, fabric::Fabric& fabric, Settings settings)
    : scheduler_(scheduler),
      settings_(std::move(settings)),
      pool_(scheduler, settings_.memory_budget, settings_.tuning.slab_size),
      quotas_(scheduler, {.capacity = [this] { return pool_.capacity(); },
                          .has_own_queue = [this] { return pool_.has_queue(); }}),
      chooser_(scheduler, fabric, settings_),
      connection_size_(MessageBuffers::size_for(
          settings_.tuning.initial_credits + settings_.tuning.reverse_credits,
          settings_.tuning.inline_size, false)) {}

std::shared_ptr<BufferPool::MrPool> SharedResources::find_shared(const fabric::Endpoint& endpoint) {
  std::erase_if(shared_mr_pools_, [](const auto& mr_pool) { return mr_pool.expired(); });
  for (const auto& candidate : shared_mr_pools_) {
    if (auto mr_pool = candidate.lock(); endpoint.can_use(*mr_pool->domain())) {
      return mr_pool;
    }
  }
  return nullptr;
}

Result<std::shared_ptr<BufferPool::MrPool>, Fault> SharedResources::mr_pool_for_client(
    fabric::Endpoint& endpoint, MemoryRegistration method) {
  const bool uses_windows = method == MemoryRegistration::windows;
  if (auto known = uses_windows ? find_shared(endpoint) : nullptr) {
    return known;
  }
  auto mr_pool = new_mr_pool(endpoint, mr_access_for(method));
  if (mr_pool && uses_windows && (*mr_pool)->domain()->is_slow()) {
    shared_mr_pools_.push_back(*mr_pool);
  }
  return mr_pool;
}

Result<std::shared_ptr<BufferPool::MrPool>, Fault> SharedResources::mr_pool_for_server(
    fabric::Endpoint& endpoint) {
  if (endpoint.device().read_sink_needs_remote_write) {
    return new_mr_pool(endpoint, fabric::AccessFlags{.local_write = true, .remote_write = true});
  }
  if (auto known = find_shared(endpoint)) {
    return known;
  }
  auto mr_pool = new_mr_pool(endpoint, fabric::AccessFlags{.local_write = true});
  if (mr_pool) {
    shared_mr_pools_.push_back(*mr_pool);
  }
  return mr_pool;
}

std::shared_ptr<SharedReceives> SharedResources::receives_for(
    const fabric::Endpoint& endpoint, const std::shared_ptr<BufferPool::MrPool>& mr_pool) {
  if (endpoint.device().max_shared_depth == 0) {
    return nullptr;
  }
  std::erase_if(shared_receives_, [](const auto& receives) { return receives.expired(); });
  for (const auto& candidate : shared_receives_) {
    if (auto receives = candidate.lock(); receives->serves(*mr_pool)) {
      return receives;
    }
  }
  auto receives = SharedReceives::create(scheduler_, pool_, mr_pool, endpoint.device(),
                                         settings_.tuning.inline_size);
  shared_receives_.push_back(receives);
  return receives;
}

bool SharedResources::may_invalidate(const fabric::DeviceInfo& device) const {
  return device.has_send_with_invalidate &&
         settings_.remote_invalidation.value_or(!device.send_with_invalidate_is_suspect);
}

void SharedResources::note_probe_refused(const Address& peer) {
  constexpr std::size_t kMostRemembered = 4096;
  if (probe_refusers_.size() == kMostRemembered) {
    probe_refusers_.erase(probe_refusers_.begin());
  }
  if (probe_refusers_.insert(peer.with_port(0)).second && settings_.logger) {
    settings_.logger->write(
        {LogLevel::info,
         "probe_refused",
         peer.host() + " does not take a zero-length RDMA Write, so it is sent no more of them",
         {{"peer", peer.to_string()}}});
  }
}

Result<std::shared_ptr<BufferPool::MrPool>, Fault> SharedResources::new_mr_pool(
    fabric::Endpoint& endpoint, std::optional<fabric::AccessFlags> access) {
  const std::size_t lockable = endpoint.device().lockable_bytes / settings_.lock_limit_shares;
  if (const auto fits = pool_.fit_within(lockable); !fits) {
    return fits.error();
  }
  auto domain = endpoint.create_domain();
  if (!domain) {
    return domain.error();
  }
  return std::make_shared<BufferPool::MrPool>(pool_, std::move(*domain), access);
}

}  // namespace rpcrdma::transport
