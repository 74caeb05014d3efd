#pragma once

#include <filesystem>
#include <memory>

#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/log.hpp"
#include "rpcrdma/server.hpp"
#include "server/service/file_service.hpp"

// Saving and restoring state across a restart, through the state directory, whose lock must be
// held. No failure here is fatal: each is logged.
namespace rpcrdma::rpcrdmad {

/// Restores the duplicate request cache (DRC) of the previous server, and writes this server's
/// entries to the DRC file for the next. Call it before the loop runs.
void persist_drc(Server& server, const std::filesystem::path& state_directory,
                 const std::shared_ptr<Logger>& log);

/// Restores the previous server's NFSv4 clients, if it stopped cleanly. Otherwise the clients
/// reclaim during grace.
void restore_clients(server::FileService& service, server::DescriptorStore& descriptors,
                     const std::filesystem::path& state_directory, Logger& log);

/// Saves the NFSv4 clients for the next server. The service must be drained.
void save_clients(server::FileService& service, const std::filesystem::path& state_directory,
                  Logger& log);

}  // namespace rpcrdma::rpcrdmad
