#include <fcntl.h>
#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "client/fuse/kernel/mount_point.hpp"
#include "client/helper/daemon.hpp"
#include "client/helper/daemonizer.hpp"
#include "client/helper/exit_code.hpp"
#include "client/helper/remount.hpp"
#include "client/helper/unmount.hpp"
#include "client/options/command_line.hpp"
#include "support/errors.hpp"

namespace rpcrdma::mount {
namespace {

Result<void> enter_mount_namespace(const std::string& path) {
  const UniqueFd space(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!space || ::setns(space.get(), CLONE_NEWNS) != 0) {
    const int number = errno;
    return errno_error(number, "cannot enter the mount namespace " + path);
  }
  return {};
}

int mount_or_remount(CommandLine& command) {
  const Result<std::string> mount_point = resolve_mount_point(command.mount_point);
  if (!mount_point) {
    return fail(mount_point.error(), kExitMountFailed);
  }
  command.mount_point = *mount_point;
  if (command.options.remount) {
    return remount(command);
  }
  Result<Launch> launch = command.options.foreground ? Launch() : Launch::fork();
  if (!launch) {
    return fail(launch.error(), kExitSystemError);
  }
  return launch->is_parent() ? launch->wait_for_child() : serve_mount(command, *launch);
}

int run(const std::filesystem::path& program, std::span<const std::string_view> arguments) {
  using Action = CommandLine::Action;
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
  if (!command->mount_namespace.empty()) {
    if (const Result<void> entered = enter_mount_namespace(command->mount_namespace); !entered) {
      return fail(entered.error(), kExitSystemError);
    }
  }
  return command->action == Action::unmount ? unmount(*command) : mount_or_remount(*command);
}

}  // namespace
}  // namespace rpcrdma::mount

int main(int count, char** values) {
  const std::vector<std::string_view> arguments(values + std::min(count, 1), values + count);
  return rpcrdma::mount::run(count > 0 ? values[0] : "", arguments);
}
