#pragma once

#include <string>

namespace rpcrdma::mount {

/// Whether /etc/fstab has a line for the directory, and that line lacks `_netdev`.
bool fstab_calls_it_local(const std::string& mount_point);

/// Notes in /run/mount/utab what the kernel's table cannot hold: that umount(8) must run our
/// helper, and, for systemd, whether the mount needs the network. Only root can; a mount works
/// without.
void record_mount(const std::string& source, const std::string& mount_point, bool needs_network);

void forget_mount(const std::string& mount_point);

}  // namespace rpcrdma::mount
