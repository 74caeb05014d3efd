#include "client/helper/daemon.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <optional>

#include "client/fuse/kernel/mount_point.hpp"
#include "client/helper/existing_mount.hpp"
#include "client/helper/exit_code.hpp"
#include "client/helper/systemd.hpp"
#include "client/helper/utab.hpp"
#include "client/helper/worker.hpp"
#include "client/journal/arena.hpp"
#include "client/keeper/keeper.hpp"

namespace rpcrdma::mount {
namespace {

/// Killing both processes frees little memory, and loses data that others have written. The
/// setting needs privilege, and a failure is ignored.
void disable_oom_kill() { std::ofstream("/proc/self/oom_score_adj") << "-1000"; }

/// Arranges for the mount to outlive whoever started it, and to end before the network does.
/// Returns whether systemd may be told that it needs the network.
bool register_with_systemd(CommandLine& command, ScopeOrder& scopes) {
  Options& options = command.options;
  if (::geteuid() != 0 || !systemd_sees_our_mounts()) {
    return true;
  }
  // If systemd already takes the mount for a local one, declaring it a network mount now would make
  // an ordering cycle among the units.
  const bool in_unit = runs_in_mount_unit();
  const bool needs_network =
      options.retry.at_boot || !(in_unit || fstab_calls_it_local(command.mount_point));
  if (!needs_network) {
    options.notices.emplace_back(
        "add _netdev to this mount's options, or systemd starts it before the network is up");
  }
  if (options.foreground) {
    return needs_network;
  }
  scopes = needs_network && command.record ? ScopeOrder::after_mount_unit : ScopeOrder::any_time;
  // A mount unit fails when its helper returns with nothing mounted, as it may with `bg`.
  if (!in_unit || options.retry.background) {
    if (const auto moved = enter_own_scope(command.mount_point, scopes); !moved) {
      scopes = ScopeOrder::none;
      options.notices.push_back("the mount will end with the session or service that made it: " +
                                moved.error().message);
    }
  }
  return needs_network;
}

/// Later workers start in another directory. None can have its log in the mount, since it would
/// wait for itself to open and to close the file.
void place_log_file(CommandLine& command) {
  std::string& log_file = command.options.log_file;
  if (log_file.empty()) {
    return;
  }
  std::error_code error;
  log_file = std::filesystem::current_path(error) / log_file;
  const std::string resolved = std::filesystem::weakly_canonical(log_file, error);
  if ((error ? log_file : resolved).starts_with(command.mount_point + '/')) {
    log_file.clear();
    command.options.notices.emplace_back(
        "logfile= is inside the mount, so the mount logs to the journal; give another path");
  }
}

/// Returns in the keeper, and in each worker that it forks.
int keep(CommandLine& command, Daemonizer& daemonizer, Handover start, StartupState startup) {
  const bool is_new = !start.link;
  Keeper::Outcome outcome = kExitSystemError;
  {
    Keeper keeper(command, daemonizer, std::move(start));
    Result<std::optional<Handover>> first =
        is_new ? keeper.fork_worker() : std::optional<Handover>();
    if (!first) {
      return fail(first.error(), kExitSystemError);
    }
    if (*first) {
      outcome = std::move(**first);
    } else {
      startup.lock.leave_to_child();
      outcome = keeper.run();
    }
  }
  if (const int* const exit_code = std::get_if<int>(&outcome)) {
    return *exit_code;
  }
  daemonizer = Daemonizer();
  Handover& handover = std::get<Handover>(outcome);
  if (handover.role == Handover::Role::successor && !command.options.foreground) {
    ::setsid();
  }
  return run_worker(command, std::move(handover), std::move(startup));
}

}  // namespace

int serve_mount(CommandLine& command, Daemonizer& daemonizer, Namespaces namespaces) {
  if (command.fake) {
    const Result<void> left = namespaces.enter_home();
    return left ? run_worker(command, {.holdings = {.namespaces = std::move(namespaces)}})
                : fail(left.error(), kExitSystemError);
  }
  std::optional<MountLock> lock =
      MountLock::try_acquire(normalize_source(command.source), command.mount_point);
  if (!lock) {
    print_message(fmt::format("another process is already trying to mount {} on {}", command.source,
                              command.mount_point));
    return command.options.retry.background ? kExitSuccess : kExitMountFailed;
  }
  if (const auto existing = ExistingMount::at(command.mount_point);
      existing && existing->is_of(command.source) && !existing->is_dead()) {
    return fail(cannot_mount(command.mount_point, EBUSY,
                             command.source + " is already mounted there; unmount it first"),
                kExitMountFailed);
  }
  disable_oom_kill();
  Origin origin;
  const bool needs_network = register_with_systemd(command, origin.scopes);
  Result<UniqueFd> arena = client::create_arena();
  if (!arena) {
    return fail(arena.error(), kExitSystemError);
  }
  place_log_file(command);
  if (const Result<void> left = namespaces.enter_home(); !left) {
    return fail(left.error(), kExitSystemError);
  }
  origin.program = own_program();
  return keep(command, daemonizer,
              {.role = Handover::Role::keeper,
               .origin = std::move(origin),
               .holdings = {.arena = std::move(*arena), .namespaces = std::move(namespaces)}},
              {std::move(*lock), needs_network});
}

int take_over_mount(std::span<const std::string_view> arguments) {
  Result<std::pair<Handover, CommandLine>> parsed = parse_handover(arguments);
  if (!parsed) {
    return fail(parsed.error(), kExitMisuse);
  }
  auto& [handover, command] = *parsed;
  if (!handover.link || !handover.holdings.arena) {
    print_message("--take-over was given no live mount");
    return kExitMisuse;
  }
  if (!command.options.foreground) {
    ::setsid();  // A signal to a process group must not end both processes.
  }
  Daemonizer none;
  return handover.role == Handover::Role::keeper ? keep(command, none, std::move(handover), {})
                                                 : run_worker(command, std::move(handover));
}

}  // namespace rpcrdma::mount
