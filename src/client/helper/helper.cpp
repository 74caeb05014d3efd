#include "client/helper/helper.hpp"

#include <fcntl.h>
#include <sched.h>

#include "client/fuse/kernel/mount_point.hpp"
#include "client/helper/daemon.hpp"
#include "client/helper/daemonizer.hpp"
#include "client/helper/exit_code.hpp"
#include "client/helper/remount.hpp"
#include "client/helper/unmount.hpp"
#include "support/errors.hpp"

namespace rpcrdma::mount {
namespace {

Result<void> enter_mount_namespace(const std::string& path) {
  const UniqueFd mount_namespace(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!mount_namespace || ::setns(mount_namespace.get(), CLONE_NEWNS) != 0) {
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
  Result<Daemonizer> daemonizer = command.options.foreground ? Daemonizer() : Daemonizer::fork();
  if (!daemonizer) {
    return fail(daemonizer.error(), kExitSystemError);
  }
  return daemonizer->is_parent() ? daemonizer->wait_for_child() : serve_mount(command, *daemonizer);
}

}  // namespace

int run_helper(CommandLine& command) {
  if (!command.mount_namespace.empty()) {
    if (const Result<void> entered = enter_mount_namespace(command.mount_namespace); !entered) {
      return fail(entered.error(), kExitSystemError);
    }
  }
  return command.action == CommandLine::Action::unmount ? unmount(command)
                                                        : mount_or_remount(command);
}

}  // namespace rpcrdma::mount
