#pragma once

#include <filesystem>
#include <memory>

#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/log.hpp"
#include "rpcrdma/server.hpp"
#include "server/service/file_service.hpp"

// What passes from one daemon to the next, through the state directory, whose lock must be held.
// Nothing here is fatal: what cannot be passed on is logged.
namespace rpcrdma::rpcrdmad {

/// Takes over the last server's replies, and keeps this one's for the next. Call it before the loop
/// runs.
void carry_replies(Server& server, EventLoop& loop, const std::filesystem::path& state_directory,
                   const std::shared_ptr<Logger>& log);

/// Takes over the last server's NFSv4 clients, if it stopped in good order. Otherwise they reclaim.
void inherit_clients(server::FileService& service, server::DescriptorStore& descriptors,
                     const std::filesystem::path& state_directory, Logger& log);

/// The service must be drained.
void bequeath_clients(server::FileService& service, const std::filesystem::path& state_directory,
                      Logger& log);

}  // namespace rpcrdma::rpcrdmad
