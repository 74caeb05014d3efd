#include "client/helper/remount.hpp"

#include <fmt/core.h>
#include <sys/mount.h>

#include "client/helper/existing_mount.hpp"
#include "client/helper/exit_code.hpp"
#include "client/options/settings.hpp"
#include "support/errors.hpp"

namespace rpcrdma::mount {
namespace {

unsigned long kernel_flags(const GenericFlags& flags, bool is_roots) {
  const auto when = [](bool wanted, unsigned long flag) { return wanted ? flag : 0; };
  return when(flags.read_only, MS_RDONLY) | when(!flags.suid || !is_roots, MS_NOSUID) |
         when(!flags.devices || !is_roots, MS_NODEV) | when(!flags.exec, MS_NOEXEC) |
         when(flags.synchronous, MS_SYNCHRONOUS) | (flags.access_times ? MS_RELATIME : MS_NOATIME);
}

int refuse_remount(const CommandLine& command, std::string_view cause, int exit_code) {
  tell(fmt::format("cannot remount {}: {}", command.mount_point, cause));
  return exit_code;
}

}  // namespace

int remount(const CommandLine& command) {
  const std::optional<Occupant> mount = Occupant::at(command.mount_point);
  if (!mount || !mount->is_of(command.source)) {
    return refuse_remount(command, command.source + " is not mounted there", kExitMountFailed);
  }
  const Result<Occupant::Report> report = mount->ask();
  if (!report || report->unmounted || report->settings.empty()) {
    return refuse_remount(command,
                          "its process does not tell its options; unmount, and mount again",
                          kExitMountFailed);
  }
  if (const auto kept = check_settings_kept(command.source, report->settings, command.words);
      !kept) {
    return refuse_remount(command, kept.error().message, kExitMountFailed);
  }
  const Result<Options> wanted =
      parse_options(command.source, report->settings + command.words, true);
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
