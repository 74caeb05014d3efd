#include "admin/ctl/inspect/commands.hpp"
#include "admin/ctl/bench.hpp"
#include "admin/ctl/command.hpp"
#include "admin/ctl/doctor.hpp"
#include "admin/ctl/ping.hpp"

namespace rpcrdma::ctl {

std::vector<NamedCommand> all_commands() {
  std::vector<NamedCommand> commands = inspect_commands();
  commands.push_back({"ping", "Time NFSv3 NULL calls to a server", ping_command()});
  commands.push_back({"doctor", "Find what keeps this machine from a server", doctor_command()});
  commands.push_back({"bench", "Measure latency and throughput, with no mount", bench_command()});
  return commands;
}

}  // namespace rpcrdma::ctl
