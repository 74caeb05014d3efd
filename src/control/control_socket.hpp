#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>

#include "control/mount_table.hpp"
#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/function.hpp"
#include "rpcrdma/result.hpp"
#include "rpcrdma/status.hpp"
#include "support/state_report.hpp"

namespace rpcrdma::control {

class LogHistory;

using Json = nlohmann::ordered_json;
using OnResult = Function<void(const Result<Json>&)>;

struct ExportsQuery {
  enum class Action : std::uint8_t { list, reload, explain };

  Action action = Action::list;
  std::string client;  ///< To explain.
  std::string path;
};

/// What rpcrdmactl may ask of the daemon. Each runs on the loop.
struct DaemonControls {
  Function<ServerStatus()> status;
  /// Whether nobody misses a listener that is waiting. Without it, every one is missed.
  Function<bool(const Url&)> is_optional;
  /// How many exports are not being served.
  Function<std::size_t()> exports_waiting;
  /// It may answer later, on the loop, even after the socket is gone.
  Function<void(const ExportsQuery&, OnResult)> exports;
  std::shared_ptr<LogHistory> history;
  std::string settings;  ///< Those in force, as lines for a bug report. They must hold no secret.
  Function<StateReport()> state_report;
};

/// What rpcrdmactl may ask of a mount. Each runs on the loop.
struct MountControls {
  Function<ClientStatus()> status;
  Task reconnect;
  Function<std::size_t()> unwritten_bytes;
  std::string options;          ///< The mount's settings, spelled as mount options.
  std::string version = "3";    ///< Of NFS.
  std::string locks = "local";  ///< Where they are kept: see docs/rpcrdmactl.md.
  Function<bool()> unmounted;   ///< It has left the mount table, and only writes out what is left.
  std::shared_ptr<LogHistory> history;
};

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
/// runtime folder of their own for other users. A socket left by a killed daemon is replaced. One
/// that a daemon still holds is not, and the error's number is then EADDRINUSE.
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
