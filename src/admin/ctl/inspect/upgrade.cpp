// The upgrade command.

#include <fmt/core.h>
#include <unistd.h>

#include <set>
#include <thread>

#include "admin/control/json_access.hpp"
#include "admin/ctl/inspect/collect_status.hpp"
#include "admin/ctl/inspect/commands.hpp"

namespace rpcrdma::ctl {
namespace {

/// Longer than a keeper gives the new program.
constexpr auto kUpgradeTimeout = std::chrono::seconds(45);
constexpr auto kUpgradeQueryTimeout = std::chrono::seconds(5);
constexpr auto kUpgradePoll = std::chrono::milliseconds(10);

/// Asks again while the mount is between two workers.
Result<control::Json> ask_any_worker(const control::SocketLocation& mount, std::string_view command,
                                     TimePoint deadline) {
  while (true) {
    Result<control::Json> answer = control::ask({&mount, 1}, command, kUpgradeQueryTimeout).front();
    if (answer || answer.error().code == ErrorCode::denied || !control::has_a_keeper(mount) ||
        std::chrono::steady_clock::now() >= deadline) {
      return answer;
    }
    std::this_thread::sleep_for(kUpgradePoll);
  }
}

/// Returns the status of the new worker.
Result<control::Json> upgrade_mount(const control::SocketLocation& mount) {
  const TimePoint deadline = std::chrono::steady_clock::now() + kUpgradeTimeout;
  Result<control::Json> status = ask_any_worker(mount, "status", deadline);
  if (status && !status->contains("keeper_pid")) {
    return Error{ErrorCode::denied, ENOTSUP,
                 "its program is too old to hand over; unmount it, and mount it again"};
  }
  const Result<control::Json> begun = status ? ask_any_worker(mount, "upgrade", deadline) : status;
  if (!begun) {
    return begun.error();
  }
  while (std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(kUpgradePoll);
    status = ask_any_worker(mount, "status", deadline);
    if (status && status->contains("upgrade_problem")) {
      return Error{ErrorCode::system, EIO,
                   control::text_at(*status, "upgrade_problem") + "; it keeps its old program"};
    }
    if (!status || control::value_at(*status, "pid") != control::value_at(*begun, "pid")) {
      return status;
    }
  }
  return Error{ErrorCode::timed_out, ETIMEDOUT, "no new worker took over in time; see its log"};
}

class UpgradeCommand final : public Command {
 public:
  void declare(CommandSyntax& syntax) override {
    syntax.argument("MOUNTPOINT", mount_point_, "Upgrade only this mount");
    syntax.examples("  rpcrdmactl upgrade\n  rpcrdmactl upgrade /mnt/data");
  }

  ExitCode run() override {
    const Result<std::vector<control::MountEntry>> mounts = choose_mounts(mount_point_);
    if (!mounts) {
      return fail(mounts.error().message);
    }
    ExitCode exit_code = ExitCode::ok;
    std::set<std::string> done;  // A bind mount has its original's device.
    for (const control::MountEntry& mount : *mounts) {
      const bool is_anothers = !mount_point_ && ::geteuid() != 0 && mount.owner != ::geteuid();
      if (is_anothers || !done.insert(mount.device).second) {
        continue;
      }
      if (const auto status = upgrade_mount(control::locate_mount_socket(mount))) {
        fmt::print("{} runs version {} now, as process {}\n", printable(mount.mount_point),
                   control::text_at(*status, "version"), control::number_at(*status, "pid"));
      } else {
        exit_code =
            fail(fmt::format("cannot upgrade {}: {}", mount.mount_point, status.error().message));
      }
    }
    return exit_code;
  }

 private:
  CommandSyntax::Value mount_point_;
};

}  // namespace

std::unique_ptr<Command> upgrade_command() { return std::make_unique<UpgradeCommand>(); }

}  // namespace rpcrdma::ctl
