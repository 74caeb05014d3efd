#pragma once

// Finding the daemon and the mounts, and asking how they are.

#include <string>

#include "admin/control/query.hpp"
#include "admin/ctl/command.hpp"

namespace rpcrdma::ctl {

/// Which processes a command is about.
struct ProcessSelection {
  void declare(CommandSyntax& syntax, const char* mount_point_help);

  CommandSyntax::Value mount_point;
  CommandSyntax::Value control;
};

struct SelectedProcess {
  std::string name;  ///< `rpcrdmad`, or the mount point.
  control::SocketLocation location;
};

/// The mount at `path`, or every mount if there is no path.
Result<std::vector<control::MountEntry>> choose_mounts(const std::optional<std::string>& path);

/// The mount if one is named, and otherwise the daemon.
Result<SelectedProcess> choose_process(const ProcessSelection& selection);

/// Collects the `daemon` and `mounts` of `status --json` within a second. An empty selection means
/// every process that can be found.
Result<control::Json> collect_status(const ProcessSelection& selection);

}  // namespace rpcrdma::ctl
