#pragma once

#include <chrono>
#include <memory>

#include "server/service/dispatch.hpp"
#include "server/v4/operation_statistics.hpp"
#include "server/v4/recovery/slot_journal.hpp"
#include "server/v4/state/keeper.hpp"

namespace rpcrdma::server::v4 {

/// NFS versions 4.1 and 4.2 on a backend, whose workers it must outlive.
struct Service {
  Service(Backend& files, std::chrono::seconds lease, const std::shared_ptr<Logger>& logger,
          std::shared_ptr<DescriptorStore> descriptors);

  /// Adds the program to the server, and takes its watcher.
  void serve_on(Server& server);

  Backend& backend;
  const std::chrono::seconds lease_time;
  Operations operations;
  Tallies tallies;
  SlotJournal journal;
  StateKeeper keeper;
};

/// Runs a COMPOUND, on the loop for as far as that takes no waiting. It never blocks.
void run_compound(Service& service, Request request);

/// Starts to end the opens, with their locks, that the exports no longer allow. It never blocks.
void evict_barred_clients(Service& service);

}  // namespace rpcrdma::server::v4
