#pragma once

#include <memory>
#include <string>

#include "admin/control/controls.hpp"
#include "admin/control/mount_table.hpp"
#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/result.hpp"

namespace rpcrdma::control {

/// Answers rpcrdmactl for as long as it lives, and removes its socket afterwards. Any local user
/// may ask for status. Only root and this process's user may ask for anything else, since even the
/// log names other users' files.
///
/// Make and destroy it on the loop's thread, which it never blocks once it is open.
class ControlSocket {
 public:
  virtual ~ControlSocket() = default;
};

/// An empty `path` means the default: /run/rpcrdma/rpcrdmad.sock for root, and the same name in a
/// runtime directory of their own for other users. A socket left by a killed daemon is replaced.
/// One that a daemon still holds is not, and the error's number is then EADDRINUSE.
Result<std::unique_ptr<ControlSocket>> open_daemon_socket(EventLoop& loop, const std::string& path,
                                                          DaemonControls controls);

/// Call it once the file system is mounted, with type `fuse.rpcrdma`. `mount_point` is the path as
/// the mount table shows it, so resolve it before mounting. The mount itself is never touched.
Result<std::unique_ptr<ControlSocket>> open_mount_socket(EventLoop& loop,
                                                         const std::string& mount_point,
                                                         MountControls controls);

/// A second socket, by which `rpcrdmactl status` finds a process that still writes out the data of
/// a mount that is gone. It uses `was`'s mount point, source and owner.
Result<std::unique_ptr<ControlSocket>> open_draining_socket(EventLoop& loop, const MountEntry& was,
                                                            MountControls controls);

}  // namespace rpcrdma::control
