#include "client/helper/unmount.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "client/fuse/kernel/mount_point.hpp"
#include "client/helper/existing_mount.hpp"
#include "client/helper/exit_code.hpp"
#include "client/helper/result_file.hpp"
#include "support/errors.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::mount {
namespace {

constexpr int kQuietWaitMilliseconds = 1000;

/// Has umount(8) or, for other users than root, fusermount3 do it. They explain their own failures.
int detach_from_tree(std::string mount_point, const std::string& letters) {
  const bool root = ::geteuid() == 0;
  const bool lazy = letters.find('l') != std::string::npos;
  std::string program = root ? "/bin/umount" : "fusermount3";
  std::string flags = root ? "-ic" + letters : lazy ? "-uz" : "-u";
  std::string last_flag = "--";
  const std::array<char*, 5> arguments{program.data(), flags.data(), last_flag.data(),
                                       mount_point.data(), nullptr};
  pid_t child = 0;
  if (const int number =
          ::posix_spawnp(&child, program.c_str(), nullptr, nullptr, arguments.data(), environ);
      number != 0) {
    return fail(errno_error(number, "cannot run " + program), kExitSystemError);
  }
  int status = 0;
  const bool exited =
      TEMP_FAILURE_RETRY(::waitpid(child, &status, 0)) == child && WIFEXITED(status);
  return exited && WEXITSTATUS(status) == 0 ? kExitSuccess : kExitMountFailed;
}

bool ends_within(const UniqueFd& process, int milliseconds) {
  pollfd ended{.fd = process.get(), .events = POLLIN};
  return TEMP_FAILURE_RETRY(::poll(&ended, 1, milliseconds)) != 0;
}

/// False if the process goes on, since a bind mount or a copy in another namespace needs it.
bool await_end(const Occupant& mount, pid_t id, const UniqueFd& process) {
  Result<Occupant::Report> report = mount.ask();
  bool told = false;
  while (!report && report.error().code == ErrorCode::timed_out) {
    // One that hangs up is not silent: that is how an ending process often answers.
    if (report.error().number == ETIMEDOUT && !std::exchange(told, true)) {
      tell(fmt::format("{} is unmounted; waiting for process {}, which does not answer",
                       mount.entry().mount_point, id));
    }
    report = mount.ask();
  }
  if (report && !report->unmounted && mount.process() == id) {
    return false;
  }
  if (ends_within(process, kQuietWaitMilliseconds)) {
    return true;
  }
  if (report && report->unwritten_bytes > 0) {
    tell(
        fmt::format("{} is unmounted, and {} bytes wait for the server; if this is interrupted, "
                    "process {} keeps sending them",
                    mount.entry().mount_point, report->unwritten_bytes, id));
  }
  return ends_within(process, -1);
}

int report_result(const std::string& mount_point, pid_t id, const ResultReader& result) {
  const std::optional<std::uint64_t> lost = result.lost_bytes();
  if (!lost) {
    tell(fmt::format("{} is unmounted, but process {} died first; any queued data is lost",
                     mount_point, id));
  } else if (*lost > 0) {
    tell(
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
  const std::optional<Occupant> mount = waits ? Occupant::at(mount_point) : std::nullopt;
  const pid_t id = mount ? mount->process() : 0;
  const UniqueFd process(id > 0 ? static_cast<int>(::syscall(SYS_pidfd_open, id, 0)) : -1);
  const std::optional<ResultReader> result =
      mount ? ResultReader::open(mount->entry()) : std::nullopt;

  const int exit_code = detach_from_tree(mount_point, command.unmount_flags);
  if (exit_code == kExitSuccess && process && await_end(*mount, id, process) && result) {
    return report_result(mount_point, id, *result);
  }
  return exit_code;
}

void clear_dead_mounts(const std::string& mount_point) {
  while (true) {
    const std::optional<Occupant> mount = Occupant::at(mount_point);
    // Lazily, since processes may still have it open.
    if (!mount || !mount->is_dead() || detach_from_tree(mount_point, "l") != kExitSuccess) {
      return;
    }
  }
}

}  // namespace rpcrdma::mount
