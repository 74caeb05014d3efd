#pragma once

#include "client/helper/mount_lock.hpp"
#include "client/keeper/handover.hpp"

namespace rpcrdma::mount {

/// The results of the set-up that comes before a mount's first worker.
struct StartupState {
  MountLock lock;
  bool needs_network = true;
};

/// The main function of the process that serves a mount: connects and mounts, or takes over; serves
/// until the unmount; and writes out queued data. With no arena it only checks the export, for
/// `-f`. Returns the exit code.
int run_worker(CommandLine& command, Handover handover, StartupState startup = {});

}  // namespace rpcrdma::mount
