#include "client/helper/unmount.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <utility>

#include <thread>
#include "client/fuse/device/programs.hpp"
#include "client/fuse/kernel/mount_point.hpp"
#include "client/helper/existing_mount.hpp"
#include "client/helper/exit_code.hpp"
#include "client/helper/result_file.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {
namespace {

constexpr int kQuietWaitMilliseconds = 1000;

/// Runs umount(8) for root, or fusermount3 for other users. Both print their own errors.
int detach_from_tree(const std::string& mount_point, const std::string& letters) {
  const bool root = ::geteuid() == 0;
  const bool lazy = letters.find('l') != std::string::npos;
  const std::string flags = root ? "-ic" + letters : lazy ? "-uz" : "-u";
  const Result<bool> worked =
      run_program({{root ? "/bin/umount" : "fusermount3", flags, "--", mount_point}});
  if (!worked) {
    return fail(worked.error(), kExitSystemError);
  }
  return *worked ? kExitSuccess : kExitMountFailed;
}

bool exits_within(const UniqueFd& process, int milliseconds) {
  pollfd ended{.fd = process.get(), .events = POLLIN};
  return TEMP_FAILURE_RETRY(::poll(&ended, 1, milliseconds)) != 0;
}

/// Returns false if the process keeps running, because a bind mount or a copy in another namespace
/// still uses it.
bool wait_for_exit(const ExistingMount& mount, pid_t id, const UniqueFd& process) {
  Result<ExistingMount::DaemonState> state = mount.ask();
  bool notified = false;
  while (!state && state.error().code == ErrorCode::timed_out) {
    // Say nothing about a hang-up (ECONNRESET), which is usual for a process that is exiting.
    if (state.error().number == ETIMEDOUT && !std::exchange(notified, true)) {
      print_message(fmt::format("{} is unmounted; waiting for process {}, which does not answer",
                                mount.entry().mount_point, id));
    }
    state = mount.ask();
  }
  if (state && !state->unmounted && mount.process() == id) {
    return false;
  }
  if (exits_within(process, kQuietWaitMilliseconds)) {
    return true;
  }
  if (state && state->unwritten_bytes > 0) {
    print_message(
        fmt::format("{} is unmounted, and {} bytes wait for the server; if this is interrupted, "
                    "process {} keeps sending them",
                    mount.entry().mount_point, state->unwritten_bytes, id));
  }
  return exits_within(process, -1);
}

/// The same for the keeper, and for any worker that follows the one that we knew.
bool wait_for_successors(const ExistingMount& mount, const ResultReader& result) {
  for (Duration pause = std::chrono::milliseconds(1); result.is_in_use();
       pause = std::min<Duration>(2 * pause, std::chrono::milliseconds(100))) {
    if (const auto state = mount.ask(); state && !state->unmounted && result.is_current()) {
      return false;
    }
    std::this_thread::sleep_for(pause);
  }
  return true;
}

int report_result(const std::string& mount_point, pid_t id, const ResultReader& result) {
  const std::optional<std::uint64_t> lost = result.lost_bytes();
  if (!lost) {
    print_message(fmt::format("{} is unmounted, but process {} died first; any queued data is lost",
                              mount_point, id));
  } else if (*lost > 0) {
    print_message(
        fmt::format("{} is unmounted, but {} bytes could not be written and are lost; see the "
                    "log of process {}",
                    mount_point, *lost, id));
  }
  return lost == 0U ? kExitSuccess : kExitMountFailed;
}

}  // namespace

int unmount(const CommandLine& command) {
  const Result<std::string> resolved = resolve_mount_point(command.mount_point);
  const std::string mount_point = resolved ? *resolved : command.mount_point;
  const bool waits = command.unmount_flags.find_first_of("lf") == std::string::npos;
  const std::optional<ExistingMount> mount = waits ? ExistingMount::at(mount_point) : std::nullopt;
  const pid_t id = mount ? mount->process() : 0;
  const UniqueFd process(id > 0 ? static_cast<int>(::syscall(SYS_pidfd_open, id, 0)) : -1);
  const std::optional<ResultReader> result =
      mount ? ResultReader::open(mount->entry()) : std::nullopt;

  const bool is_kept = result && result->is_in_use();
  const int exit_code = detach_from_tree(mount_point, command.unmount_flags);
  const bool had_a_process = process || is_kept;
  if (exit_code == kExitSuccess && had_a_process &&
      (!process || wait_for_exit(*mount, id, process)) && result &&
      wait_for_successors(*mount, *result)) {
    return report_result(mount_point, id, *result);
  }
  return exit_code;
}

void clear_dead_mounts(const std::string& mount_point) {
  while (true) {
    const std::optional<ExistingMount> mount = ExistingMount::at(mount_point);
    // Lazily, since processes may still have it open.
    if (!mount || !mount->is_dead() || detach_from_tree(mount_point, "l") != kExitSuccess) {
      return;
    }
  }
}

}  // namespace rpcrdma::mount
