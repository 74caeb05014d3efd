#include "inspect/commands.hpp"
#include "command.hpp"
#include "ping.hpp"

namespace rpcrdma::ctl {

std::vector<NamedCommand> all_commands() {
  std::vector<NamedCommand> commands = inspect_commands();
  commands.push_back({"ping", "Time NFSv3 NULL calls to a server", ping_command()});
  return commands;
}

}  // namespace rpcrdma::ctl
