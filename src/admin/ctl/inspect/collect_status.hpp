#pragma once

// Finding the daemon and the mounts, and asking how they are.

#include <string>

#include "admin/control/query.hpp"
#include "admin/ctl/command.hpp"

namespace rpcrdma::ctl {

/// Which processes a command is about.
struct Selection {
  void declare(Syntax& syntax, const char* mount_point_help);

  Syntax::Word mount_point;
  Syntax::Word control;
};

struct Process {
  std::string name;  ///< `rpcrdmad`, or the mount point.
  control::Endpoint endpoint;
};

/// The mount if one is named, and otherwise the daemon.
Result<Process> choose_process(const Selection& selection);

/// The `daemon` and `mounts` of `status --json`, within a second. With nothing named, it takes in
/// every process that it finds.
Result<control::Json> survey(const Selection& selection);

}  // namespace rpcrdma::ctl
