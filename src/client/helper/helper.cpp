#include "client/helper/helper.hpp"

#include "client/fuse/kernel/mount_point.hpp"
#include "client/helper/daemon.hpp"
#include "client/helper/daemonizer.hpp"
#include "client/helper/exit_code.hpp"
#include "client/helper/remount.hpp"
#include "client/helper/unmount.hpp"

namespace rpcrdma::mount {
namespace {

int mount_or_remount(CommandLine& command, Daemonizer& daemonizer, Namespaces namespaces) {
  const Result<std::string> mount_point = resolve_mount_point(command.mount_point);
  if (!mount_point) {
    return fail(mount_point.error(), kExitMountFailed);
  }
  command.mount_point = *mount_point;
  return command.options.remount ? remount(command)
                                 : serve_mount(command, daemonizer, std::move(namespaces));
}

}  // namespace

int run_helper(CommandLine& command) {
  // The path may name a descriptor of the caller's, which the daemonizer closes.
  Result<Namespaces> namespaces = Namespaces::open(command.mount_namespace);
  const Result<void> entered = namespaces ? namespaces->enter_target() : namespaces.error();
  if (!entered) {
    return fail(entered.error(), kExitSystemError);
  }
  if (command.action == CommandLine::Action::unmount) {
    return unmount(command);
  }
  const bool stays = command.options.foreground || command.options.remount;
  Result<Daemonizer> daemonizer =
      stays ? Daemonizer() : Daemonizer::fork({namespaces->home.get(), namespaces->target.get()});
  if (!daemonizer) {
    return fail(daemonizer.error(), kExitSystemError);
  }
  return daemonizer->is_parent() ? daemonizer->wait_for_child()
                                 : mount_or_remount(command, *daemonizer, std::move(*namespaces));
}

}  // namespace rpcrdma::mount
