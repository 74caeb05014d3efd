#include "client/helper/remount.hpp"

#include <fmt/core.h>
#include <sys/mount.h>

#include "client/helper/existing_mount.hpp"
#include "client/helper/exit_code.hpp"
#include "client/options/settings.hpp"
#include "support/errors.hpp"

namespace rpcrdma::mount {
namespace {

int refuse_remount(const CommandLine& command, std::string_view cause, int exit_code) {
  print_message(fmt::format("cannot remount {}: {}", command.mount_point, cause));
  return exit_code;
}

}  // namespace

int remount(const CommandLine& command) {
  const std::optional<ExistingMount> mount = ExistingMount::at(command.mount_point);
  if (!mount || !mount->is_of(command.source)) {
    return refuse_remount(command, command.source + " is not mounted there", kExitMountFailed);
  }
  const Result<ExistingMount::DaemonState> state = mount->ask();
  if (!state || state->unmounted || state->settings.empty()) {
    return refuse_remount(command,
                          "its process does not tell its options; unmount, and mount again",
                          kExitMountFailed);
  }
  if (const auto kept =
          check_settings_unchanged(command.source, state->settings, command.option_list);
      !kept) {
    return refuse_remount(command, kept.error().message, kExitMountFailed);
  }
  const Result<Options> wanted =
      parse_options(command.source, state->settings + command.option_list, true);
  if (!wanted) {
    return refuse_remount(command, wanted.error().message, kExitMisuse);
  }
  const unsigned long flags = MS_REMOUNT | kernel_flags(wanted->flags, mount->entry().owner == 0);
  if (command.fake || ::mount(nullptr, command.mount_point.c_str(), nullptr, flags, nullptr) == 0) {
    return kExitSuccess;
  }
  switch (const int number = errno) {
    case EPERM:
      return refuse_remount(command, "only root may do that", kExitMisuse);
    case EBUSY:
      return refuse_remount(command, "files are open for writing; close them", kExitMountFailed);
    default:
      return refuse_remount(command, describe_errno(number), kExitMountFailed);
  }
}

}  // namespace rpcrdma::mount
