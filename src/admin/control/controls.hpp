#pragma once

// The callbacks and facts from which a control socket builds its answers.

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "admin/control/json.hpp"
#include "rpcrdma/function.hpp"
#include "rpcrdma/result.hpp"
#include "rpcrdma/status.hpp"
#include "support/state_report.hpp"

namespace rpcrdma::control {

class LogHistory;

using OnResult = Function<void(const Result<Json>&)>;

struct ExportsQuery {
  enum class Action : std::uint8_t { list, reload, explain };

  Action action = Action::list;
  std::string client;  ///< `client` and `path` are used only by Action::explain.
  std::string path;
};

/// An export that is not being served, or whose file system has failed calls.
struct ExportTrouble {
  std::string path;
  bool is_served = true;
  std::uint64_t no_space = 0;
  std::uint64_t quota = 0;
  std::uint64_t io = 0;
};

/// What rpcrdmactl may ask of the daemon. Every callback runs on the loop.
struct DaemonControls {
  Function<ServerStatus()> status;
  /// Whether the daemon counts as healthy while this listener is not listening. If the callback is
  /// unset, every listener is required.
  Function<bool(const Url&)> is_optional;
  Function<std::vector<ExportTrouble>()> troubled_exports;
  /// May answer later, on the loop, even after the socket has been destroyed.
  Function<void(const ExportsQuery&, OnResult)> exports;
  std::shared_ptr<LogHistory> history;
  /// The settings in force, as lines for a bug report. They must hold no secret.
  std::string settings;
  Function<StateReport()> state_report;
};

/// The code that a mount runs.
struct MountProgram {
  std::string path;
  bool is_outdated = false;  ///< Another file has been installed at that path.
  int keeper = 0;            ///< Its process id.
  bool is_upgrading = false;
  std::string upgrade_failure;  ///< Why the last upgrade failed, if it did.
};

struct MountDelegations {
  std::uint64_t held = 0;
  std::uint64_t granted = 0;
  std::uint64_t recalled = 0;
};

/// What rpcrdmactl may ask of a mount. Every callback runs on the loop.
struct MountControls {
  Function<ClientStatus()> status;
  Task reconnect;
  Task upgrade;  ///< It only begins one: see `program`.
  Function<MountProgram()> program;
  Function<std::size_t()> unwritten_bytes;
  Function<MountDelegations()> delegations;
  std::string options;          ///< The mount's settings, spelled as mount options.
  std::string version = "3";    ///< Of NFS.
  std::string locks = "local";  ///< Where locks are held: see docs/reference/rpcrdmactl.md.
  Function<std::string()> export_problem;  ///< Empty unless the server has taken the export away.
  /// Whether the server keeps telling the client to retry some call later.
  Function<bool()> server_busy;
  /// Whether the mount has left the mount table, and only writes out queued data.
  Function<bool()> unmounted;
  std::shared_ptr<LogHistory> history;
};

}  // namespace rpcrdma::control
