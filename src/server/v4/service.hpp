#pragma once

// This directory owns NFSv4.1 and 4.2 (RFC 8881, RFC 7862). engine.cpp runs a COMPOUND,
// sequence.cpp handles its session slot, ops has the operations, state the clients, opens,
// locks and delegations, and recovery what survives a restart. A COMPOUND starts on the event loop,
// and moves to a worker at the first operation that may block. It may call service, workers and the
// file layer.

#include <chrono>
#include <memory>

#include "server/service/dispatch.hpp"
#include "server/v4/operation_statistics.hpp"
#include "server/v4/recovery/slot_journal.hpp"
#include "server/v4/state/state_manager.hpp"

namespace rpcrdma::server::v4 {

/// NFS versions 4.1 and 4.2 on a backend, whose workers it must outlive.
struct Service {
  Service(Backend& files, std::chrono::seconds lease, const std::shared_ptr<Logger>& logger,
          std::shared_ptr<DescriptorStore> descriptors);

  /// Registers the program with the server, and installs the server's one connection watcher.
  void serve_on(Server& server);

  Backend& backend;
  const std::chrono::seconds lease_time;
  Operations operations;
  OperationStatistics statistics;
  SlotJournal journal;
  StateManager state_manager;
};

/// Runs a COMPOUND, on the loop for as far as that takes no waiting. It never blocks.
void run_compound(Service& service, Request request);

/// Starts to end the opens, locks and delegations that the exports no longer allow. It never
/// blocks.
void evict_barred_clients(Service& service);

}  // namespace rpcrdma::server::v4
