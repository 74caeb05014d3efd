#pragma once

#include <sys/types.h>

#include <cstdint>
#include <string>

#include "rpcrdma/result.hpp"

namespace rpcrdma::mount {

/// Whether systemd runs this machine, and sees the mounts that this process sees.
bool systemd_sees_our_mounts();

/// Whether systemd started this process for a mount unit.
bool runs_in_mount_unit();

/// When a shutdown stops the scopes of a mount's processes. It is always before the network.
enum class ScopeOrder : std::uint8_t {
  none,  ///< They are to have no scopes.
  any_time,
  after_mount_unit,  ///< Only if systemd knows that the mount needs the network.
};

/// Moves this process out of the login session or service that started it, whose end would kill it,
/// into a scope.
Result<void> enter_own_scope(const std::string& mount_point, ScopeOrder order);

/// If this process and the other are in one unit, gives one of them a scope, so that no kill of a
/// whole control group reaches both.
Result<void> separate_units(pid_t other, const std::string& mount_point, ScopeOrder order);

}  // namespace rpcrdma::mount
