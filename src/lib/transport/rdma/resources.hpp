#pragma once

#include <memory>
#include <vector>

#include "lib/fabric/fabric.hpp"
#include "lib/transport/memory/buffer_pool.hpp"
#include "lib/transport/memory/quotas.hpp"
#include "lib/transport/rdma/registration/registration_chooser.hpp"
#include "lib/transport/settings.hpp"

namespace rpcrdma::transport {

/// What all the RDMA connections of one client or server share.
class SharedResources {
 public:
  SharedResources(Scheduler& scheduler, fabric::Fabric& fabric, Settings settings);

  /// A client's memory is reachable from one connection only, so each gets a protection domain of
  /// its own.
  Result<std::shared_ptr<BufferPool::MrPool>, Fault> mr_pool_for_client(fabric::Endpoint& endpoint,
                                                                        MemoryRegistration method);

  /// A server advertises no rkeys, so connections on one device share a domain and its slabs. The
  /// exception is a device whose Read sinks any peer in the domain could write.
  Result<std::shared_ptr<BufferPool::MrPool>, Fault> mr_pool_for_server(fabric::Endpoint& endpoint);

  /// Whether the budget has no room for another connection.
  bool is_full() const;

  Scheduler& scheduler() { return scheduler_; }
  const Settings& settings() const { return settings_; }
  BufferPool& pool() { return pool_; }
  QuotaTable& quotas() { return quotas_; }
  RegistrationChooser& chooser() { return chooser_; }

 private:
  Result<std::shared_ptr<BufferPool::MrPool>, Fault> new_mr_pool(
      fabric::Endpoint& endpoint, std::optional<fabric::AccessFlags> access);

  Scheduler& scheduler_;
  Settings settings_;
  BufferPool pool_;
  QuotaTable quotas_;
  RegistrationChooser chooser_;

  /// An MrPool ends with its last connection, so that nothing of a removed device is kept.
  std::vector<std::weak_ptr<BufferPool::MrPool>> shared_mr_pools_;
};

}  // namespace rpcrdma::transport
