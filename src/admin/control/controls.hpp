#pragma once

// What a program gives its control socket to answer with.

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
  std::string client;  ///< To explain.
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

/// What rpcrdmactl may ask of the daemon. Each runs on the loop.
struct DaemonControls {
  Function<ServerStatus()> status;
  /// Whether nobody misses a listener that is waiting. Without it, every one is missed.
  Function<bool(const Url&)> is_optional;
  Function<std::vector<ExportTrouble>()> troubled_exports;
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
  std::string locks = "local";  ///< Where they are kept: see docs/reference/rpcrdmactl.md.
  Function<std::string()> export_problem;  ///< Empty unless the server has taken the export away.
  Function<bool()> server_busy;            ///< It answers some call only by asking for it again.
  Function<bool()> unmounted;  ///< It has left the mount table, and only writes out what is left.
  std::shared_ptr<LogHistory> history;
};

}  // namespace rpcrdma::control
