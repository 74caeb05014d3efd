#pragma once

#include <string>

namespace rpcrdma::mount {

/// Whether /etc/fstab has a line for the directory, and that line lacks `_netdev`.
bool fstab_calls_it_local(const std::string& mount_point);

/// Records in /run/mount/utab what the kernel's table cannot hold: that umount(8) must run our
/// helper, and, for systemd, whether the mount needs the network. Only root can write utab. A mount
/// works without the entry.
void add_utab_entry(const std::string& source, const std::string& mount_point, bool needs_network);

void remove_utab_entry(const std::string& mount_point);

}  // namespace rpcrdma::mount
