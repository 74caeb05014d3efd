#include "lib/transport/rdma/resources.hpp"

#include "lib/transport/rdma/queues/message_buffers.hpp"

namespace rpcrdma::transport {

Resources::Resources(Scheduler& scheduler, fabric::Fabric& fabric, Settings settings)
    : scheduler_(scheduler),
      settings_(std::move(settings)),
      pool_(scheduler, settings_.memory_budget, settings_.tuning.slab_size),
      shares_(scheduler, {.capacity = [this] { return pool_.capacity(); },
                          .has_own_queue = [this] { return pool_.has_queue(); }}),
      methods_(scheduler, fabric, settings_) {}

Result<std::shared_ptr<BufferPool::Zone>, Fault> Resources::zone_for_client(
    fabric::Endpoint& endpoint, MemoryRegistration method) {
  return new_zone(endpoint, zone_access(method));
}

Result<std::shared_ptr<BufferPool::Zone>, Fault> Resources::zone_for_server(
    fabric::Endpoint& endpoint) {
  if (endpoint.device().read_sink_needs_remote_write) {
    return new_zone(endpoint, fabric::Access{.local_write = true, .remote_write = true});
  }
  std::erase_if(shared_zones_, [](const auto& zone) { return zone.expired(); });
  for (const auto& candidate : shared_zones_) {
    if (auto zone = candidate.lock(); endpoint.can_use(*zone->domain())) {
      return zone;
    }
  }
  auto zone = new_zone(endpoint, fabric::Access{.local_write = true});
  if (zone) {
    shared_zones_.push_back(*zone);
  }
  return zone;
}

bool Resources::is_full() const {
  const Tuning& tuning = settings_.tuning;
  return !pool_.has_room_to_reserve(
      MessageBuffers::size_for(tuning.first_slots + tuning.reverse_slots, tuning.inline_size));
}

Result<std::shared_ptr<BufferPool::Zone>, Fault> Resources::new_zone(
    fabric::Endpoint& endpoint, std::optional<fabric::Access> access) {
  if (const auto fits = pool_.fit_within(endpoint.device().lockable_bytes); !fits) {
    return fits.error();
  }
  auto domain = endpoint.create_domain();
  if (!domain) {
    return domain.error();
  }
  return std::make_shared<BufferPool::Zone>(pool_, std::move(*domain), access);
}

}  // namespace rpcrdma::transport
