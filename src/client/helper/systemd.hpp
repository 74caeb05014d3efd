#pragma once

#include <string>

#include "rpcrdma/result.hpp"

namespace rpcrdma::mount {

/// Whether systemd runs this machine, and sees the mounts that this process sees.
bool systemd_sees_our_mounts();

/// Whether systemd started this process for a mount unit.
bool runs_in_mount_unit();

/// Moves this process out of the login session or service that started it, whose end would kill it,
/// into a scope that a shutdown stops before the network. With `outlasts_mount_unit` the scope also
/// stops after the mount unit. Ask for that only if systemd knows that the mount needs the network.
Result<void> enter_own_scope(const std::string& mount_point, bool outlasts_mount_unit);

}  // namespace rpcrdma::mount
