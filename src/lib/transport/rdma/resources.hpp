#pragma once

#include <memory>
#include <set>
#include <vector>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/memory/buffer_pool.hpp"
#include "lib/transport/memory/quotas.hpp"
#include "lib/transport/rdma/queues/shared_receives.hpp"
#include "lib/transport/rdma/registration/registration_chooser.hpp"
#include "lib/transport/settings.hpp"

namespace rpcrdma::transport {

/// What all the RDMA connections of one client or server share.
class SharedResources {
 public:
  SharedResources(Scheduler& scheduler, fabric::Fabric& fabric, Settings settings);

  /// A client's memory is reachable from one connection only, so each gets a protection domain of
  /// its own. Memory windows give that by themselves, so with them the connections on a real device
  /// share a domain and its slabs.
  Result<std::shared_ptr<BufferPool::MrPool>, Fault> mr_pool_for_client(fabric::Endpoint& endpoint,
                                                                        MemoryRegistration method);

  /// A server advertises no rkeys, so connections on one device share a domain and its slabs. The
  /// exception is a device whose Read sinks any peer in the domain could write.
  Result<std::shared_ptr<BufferPool::MrPool>, Fault> mr_pool_for_server(fabric::Endpoint& endpoint);

  /// The shared receive queue for a server's new connection, or null if it gets its own.
  std::shared_ptr<SharedReceives> receives_for(const fabric::Endpoint& endpoint,
                                               const std::shared_ptr<BufferPool::MrPool>& mr_pool);

  /// Whether the budget has no room for another connection like the last.
  bool is_full() const { return !pool_.has_room_to_reserve(connection_size_, queue_size_); }
  void note_connection_size(std::size_t size, std::size_t queue_size) {
    connection_size_ = size;
    queue_size_ = queue_size;
  }

  /// Whether a server's replies on this device may use Send With Invalidate.
  bool may_invalidate(const fabric::DeviceInfo& device) const;

  /// Whether the peer has ended a connection over our zero-length Write.
  bool refuses_probes(const Address& peer) const {
    return probe_refusers_.contains(peer.with_port(0));
  }
  void note_probe_refused(const Address& peer);

  /// Channels that have closed, and whose memory will come back in a moment.
  std::size_t closed_channels = 0;

  Scheduler& scheduler() { return scheduler_; }
  const Settings& settings() const { return settings_; }
  BufferPool& pool() { return pool_; }
  QuotaTable& quotas() { return quotas_; }
  RegistrationChooser& chooser() { return chooser_; }

 private:
  std::shared_ptr<BufferPool::MrPool> find_shared(const fabric::Endpoint& endpoint);
  Result<std::shared_ptr<BufferPool::MrPool>, Fault> new_mr_pool(
      fabric::Endpoint& endpoint, std::optional<fabric::AccessFlags> access);

  Scheduler& scheduler_;
  Settings settings_;
  BufferPool pool_;
  QuotaTable quotas_;
  RegistrationChooser chooser_;

  /// An MrPool ends with its last connection, so that nothing of a removed device is kept.
  std::vector<std::weak_ptr<BufferPool::MrPool>> shared_mr_pools_;
  std::vector<std::weak_ptr<SharedReceives>> shared_receives_;
  std::set<Address> probe_refusers_;
  std::size_t connection_size_;
  std::size_t queue_size_ = 0;
};

}  // namespace rpcrdma::transport
