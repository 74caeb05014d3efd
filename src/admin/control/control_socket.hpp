// src/admin/control is both ends of the control socket, through which rpcrdmactl talks to rpcrdmad
// and to each mount: where the sockets are, the protocol, and the JSON of a status. The listening
// end runs on the program's event loop, and reaches the program only through controls.hpp. The
// querying end (query.hpp) blocks its caller. It may call admin/log, admin/metrics and the
// library's public interface.
#pragma once

#include <memory>
#include <string>

#include "admin/control/controls.hpp"
#include "admin/control/mount_table.hpp"
#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma::control {

/// Answers rpcrdmactl until it is destroyed, and then removes its socket. Any local user may ask
/// for status. Only root and this process's user may ask for anything else, since even the log
/// names other users' files.
///
/// Create and destroy it on the loop's thread. Once open, it never blocks the loop.
///
/// Make and destroy it on the loop's thread, which it never blocks once it is open.
class ControlSocket {
 public:
  virtual ~ControlSocket() = default;
};

/// An empty `path` means the default: /run/rpcrdma/rpcrdmad.sock for root, and the same name in a
/// private runtime directory for other users. A socket left by a killed daemon is replaced. If a
/// daemon still listens on the socket, this fails with EADDRINUSE.
Result<std::unique_ptr<ControlSocket>> open_daemon_socket(EventLoop& loop, const std::string& path,
                                                          DaemonControls controls);

/// Call it once the file system is mounted, with type `fuse.rpcrdma`. The mount itself is never
/// touched.
Result<std::unique_ptr<ControlSocket>> open_mount_socket(EventLoop& loop, const MountEntry& mount,
                                                         MountControls controls);

/// A second socket, by which `rpcrdmactl status` finds a process that still writes out the data of
/// a mount that is gone. It uses `was`'s mount point, source and owner.
Result<std::unique_ptr<ControlSocket>> open_draining_socket(EventLoop& loop, const MountEntry& was,
                                                            MountControls controls);

/// Removes the sockets that killed workers of an ended mount have left.
void remove_stale_sockets(const MountEntry& mount);

}  // namespace rpcrdma::control
