#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "admin/process/environment.hpp"
#include "client/helper/daemon.hpp"
#include "client/helper/exit_code.hpp"
#include "client/helper/helper.hpp"
#include "client/keeper/handover.hpp"
#include "client/options/command_line.hpp"

namespace rpcrdma::mount {
namespace {

int run(const std::filesystem::path& program, std::span<const std::string_view> arguments) {
  using Action = CommandLine::Action;
  if (!arguments.empty() && arguments.front() == kHandoverFlag) {
    return take_over_mount(arguments);
  }
  Result<CommandLine> command = program.filename().string().starts_with("umount.")
                                    ? parse_unmount_command_line(arguments)
                                    : parse_command_line(arguments);
  if (!command) {
    return fail(command.error(), kExitMisuse);
  }
  if (command->action == Action::help || command->action == Action::version) {
    fmt::print("{}",
               command->action == Action::help ? usage() : "mount.rpcrdma " RPCRDMA_VERSION "\n");
    return kExitSuccess;
  }
  return run_helper(*command);
}

}  // namespace
}  // namespace rpcrdma::mount

int main(int count, char** values) {
  rpcrdma::control::prepare_verbs_environment();
  const std::vector<std::string_view> arguments(values + std::min(count, 1), values + count);
  return rpcrdma::mount::run(count > 0 ? values[0] : "", arguments);
}
