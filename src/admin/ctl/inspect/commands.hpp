#pragma once

// src/admin/ctl/inspect holds the commands that query the control socket of the daemon or of a
// mount. They block the main thread, and never touch a mounted file system, which may be hung.

#include <memory>
#include <vector>

#include "admin/ctl/command.hpp"

namespace rpcrdma::ctl {

std::unique_ptr<Command> status_command();
std::unique_ptr<Command> logs_command();
std::unique_ptr<Command> metrics_command();
std::unique_ptr<Command> report_command();
std::unique_ptr<Command> reconnect_command();
std::unique_ptr<Command> upgrade_command();
std::unique_ptr<Command> exports_command();

inline std::vector<NamedCommand> inspect_commands() {
  std::vector<NamedCommand> commands;
  commands.push_back({"status", "Show the daemon and every mount, or one mount", status_command()});
  commands.push_back({"logs", "Show or follow the daemon's log, or a mount's", logs_command()});
  commands.push_back({"metrics", "Print or serve metrics for Prometheus", metrics_command()});
  commands.push_back({"report", "Write one file for a bug report", report_command()});
  commands.push_back(
      {"reconnect", "Replace a mount's connection; no call is lost", reconnect_command()});
  commands.push_back({"upgrade", "Move live mounts to the installed program", upgrade_command()});
  commands.push_back(
      {"exports", "List, reload or explain the daemon's exports", exports_command()});
  return commands;
}

}  // namespace rpcrdma::ctl
