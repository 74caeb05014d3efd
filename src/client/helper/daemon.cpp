#include "client/helper/daemon.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <vector>

#include "admin/control/control_socket.hpp"
#include "admin/log/log_history.hpp"
#include "admin/log/log_output.hpp"
#include "admin/process/credentials.hpp"
#include "admin/process/heap_sweeper.hpp"
#include "admin/process/signals.hpp"
#include "client/fuse/fuse_session.hpp"
#include "client/fuse/kernel/mount_point.hpp"
#include "client/helper/existing_mount.hpp"
#include "client/helper/exit_code.hpp"
#include "client/helper/mount_lock.hpp"
#include "client/helper/result_file.hpp"
#include "client/helper/systemd.hpp"
#include "client/helper/unmount.hpp"
#include "client/helper/utab.hpp"
#include "client/options/retry.hpp"
#include "client/options/settings.hpp"

namespace rpcrdma::mount {
namespace {

Result<std::shared_ptr<Logger>> open_logs(const CommandLine& command) {
  using control::LogFormat;
  const Options& options = command.options;
  if (options.log_file.empty()) {
    return control::open_log({.format = options.foreground ? LogFormat::text : LogFormat::journal,
                              .fields = {{"mountpoint", command.mount_point}}});
  }
  auto file = control::open_log({.format = LogFormat::json,
                                 .file = options.log_file,
                                 .fields = {{"mountpoint", command.mount_point}}});
  if (!file || !options.foreground) {
    return file;
  }
  auto terminal = control::open_log({.format = LogFormat::text});
  return terminal ? control::tee(*file, *terminal) : terminal;
}

bool is_ignored(int signal) {
  struct sigaction action{};
  return ::sigaction(signal, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

/// The `locks` value of `rpcrdmactl status`.
const char* scope_of_locks(const ServerLocks& wanted, bool server_has_locks) {
  if (wanted.flock != wanted.posix) {
    return "mixed";
  }
  if (!wanted.flock) {
    return "local";
  }
  return server_has_locks ? "server" : "none";
}

/// Killing this process frees little memory, and loses data that other processes have written. The
/// setting needs privilege, and a failure is ignored.
void disable_oom_kill() { std::ofstream("/proc/self/oom_score_adj") << "-1000"; }

/// Arranges for the mount to outlive whoever started it, and to end before the network does.
/// Returns whether systemd may be told that it needs the network.
bool register_with_systemd(CommandLine& command) {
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
  // A mount unit fails when its helper returns with nothing mounted, as it may with `bg`.
  if (!options.foreground && (!in_unit || options.retry.background)) {
    if (const auto moved = enter_own_scope(command.mount_point, needs_network && command.record);
        !moved) {
      options.notices.push_back("the mount will end with the session or service that made it: " +
                                moved.error().message);
    }
  }
  return needs_network;
}

/// The results of the set-up that must happen before any thread starts.
struct StartupState {
  MountLock lock;
  bool needs_network = true;
  std::shared_ptr<control::LogHistory> history = std::make_shared<control::LogHistory>();
};

class MountDaemon {
 public:
  MountDaemon(EventLoop& loop, CommandLine& command, Daemonizer& daemonizer, StartupState startup)
      : loop_(loop), command_(command), daemonizer_(daemonizer), startup_(std::move(startup)) {}

  int run() {
    const auto signals = control::SignalWatch::create(loop_, {SIGTERM, SIGINT, SIGHUP},
                                                      [this](int signal) { on_signal(signal); });
    if (!signals) {
      return fail(signals.error(), kExitSystemError);
    }
    client::TaskGroup tasks(loop_);
    tasks.spawn(serve_and_stop());
    loop_.run();
    return exit_code_;
  }

 private:
  void on_signal(int signal) {
    if (signal == SIGHUP && outlives_terminal_) {
      return;
    }
    if (session_ != nullptr) {
      session_->stop();
    } else {
      startup_.lock.release();
      ::_exit(kExitInterrupted);  // Nothing is mounted, so there is no more to undo.
    }
  }

  client::Async<void> serve_and_stop() {
    exit_code_ = co_await mount_and_serve();
    loop_.stop();
  }

  client::Async<int> mount_and_serve() {
    const Options& options = command_.options;
    const Result<client::RemoteExport> remote = co_await connect_with_retries();
    if (!remote) {
      co_return report_failure(remote.error());
    }
    if (!remote->fallback_notice.empty() && !options.foreground) {
      print_message(remote->fallback_notice);
    }
    choose_access_checks(*remote);
    adopt_version(remote->version);
    for (const std::string& notice : options.notices) {
      print_and_log({LogLevel::warn, "option_notice", notice});
    }
    if (command_.fake) {
      describe(*remote, "would mount");
      co_await remote->protocol->destroy_server_state();
      co_return kExitSuccess;
    }

    client::FileSystem files(loop_, *remote->protocol, remote->root, options.cache,
                             options.connect.rpc.logger);
    FuseSession session(loop_, files);
    session_ = &session;
    const Result<void> mounted = co_await mount(session);
    std::unique_ptr<control::ControlSocket> control_socket;
    std::optional<ResultWriter> result;
    if (mounted) {
      result.emplace(
          control::MountEntry{.device = device_at(command_.mount_point), .owner = ::geteuid()});
      control_socket = open_control(*remote->rpc_client, files);
      describe(*remote, "mounted");
      log_mounted(remote->version);
      detach();
    }
    co_await session.serve();
    const auto draining_socket = open_draining(*remote->rpc_client, files);
    const std::size_t unwritten = co_await files.shutdown.run();
    session_ = nullptr;
    if (result) {
      result->record(unwritten);
    }
    if (!mounted) {
      co_return report_failure(mounted.error());
    }
    co_return unwritten == 0 ? kExitSuccess : kExitMountFailed;
  }

  /// Turns default_permissions off for an export that maps ids, since the kernel's checks would
  /// refuse what the server allows.
  void choose_access_checks(const client::RemoteExport& remote) {
    Options& options = command_.options;
    options.flags.default_permissions =
        options.flags.default_permissions.value_or(options.flags.devices || !remote.hides_rights);
    options.cache.kernel_checks_access = *options.flags.default_permissions;
    options.cache.squashes_all = remote.squashes_all;
  }

  void adopt_version(client::NfsVersion version) {
    Options& options = command_.options;
    if (version == client::NfsVersion::v3 && options.connect.versions.size() > 1 &&
        (options.locks.flock || options.locks.posix)) {
      options.notices.emplace_back(
          "using NFS version 3, as the server does not offer this export by 4.1 or 4.2; locks "
          "between nodes fail with ENOLCK (vers=3 accepts that; nolock keeps locks to this mount)");
    }
    options.connect.versions.assign(1, version);
    settings_ = format_settings(options);
  }

  void log_mounted(client::NfsVersion version) const {
    command_.options.connect.rpc.logger->write(
        {.level = LogLevel::info,
         .event = "mounted",
         .message =
             fmt::format("mounted {} with {}", printable(command_.source), printable(settings_)),
         .fields = {{"version", std::string(to_string(version))}}});
  }

  client::Async<Result<client::RemoteExport>> connect_with_retries() {
    const RetrySettings& retry = command_.options.retry;
    const TimePoint began = loop_.now();
    client::Condition never(loop_);
    for (bool first = true;; first = false) {
      auto remote = co_await client::connect_export(loop_, command_.options.connect);
      const std::optional<Duration> pause =
          remote || command_.fake ? std::nullopt
                                  : retry_pause(retry, remote.error(), loop_.now() - began);
      if (!pause) {
        co_return remote;
      }
      if (first) {
        const bool leaves = retry.background && !command_.options.foreground;
        print_and_log({LogLevel::warn, "mount_retrying",
                       fmt::format("{}; trying again for {} min{} (see retry=)",
                                   remote.error().message, retry_limit(retry).count(),
                                   leaves ? fmt::format(" in process {}", ::getpid()) : "")});
        if (leaves) {
          detach();
        }
      }
      co_await never.wait(nullptr, pause);
    }
  }

  client::Async<Result<void>> mount(FuseSession& session) {
    // Only now that the server has answered: until then, a dead mount at least keeps writers out of
    // the underlying directory.
    clear_dead_mounts(command_.mount_point);
    // Before mounting, so that systemd never sees the mount without its utab entry.
    const bool recorded = command_.record && ::geteuid() == 0;
    if (recorded) {
      add_utab_entry(command_.source, command_.mount_point, startup_.needs_network);
    }
    Result<void> mounted =
        co_await session.mount(command_.source, command_.mount_point, command_.options);
    if (!mounted && recorded) {
      remove_utab_entry(command_.mount_point);
    }
    startup_.lock.release();
    co_return mounted;
  }

  void detach() {
    detached_ = !command_.options.foreground;
    outlives_terminal_ = outlives_terminal_ || detached_;
    daemonizer_.detach();
  }

  /// With `foreground`, the log is on the terminal already.
  void print_and_log(LogRecord record) const {
    if (!command_.options.foreground) {
      print_message(record.message);
    }
    command_.options.connect.rpc.logger->write(std::move(record));
  }

  int report_failure(const Error& error) const {
    if (detached_) {
      print_and_log({LogLevel::error, "mount_failed", error.message});
    }
    return fail(error, kExitMountFailed);
  }

  /// Returns null on failure, since a mount works without a control socket.
  std::unique_ptr<control::ControlSocket> open_control(client::AsyncRpcClient& rpc_client,
                                                       const client::FileSystem& files) {
    auto socket =
        control::open_mount_socket(loop_, command_.mount_point, controls(rpc_client, files));
    if (!socket) {
      print_message(
          fmt::format("rpcrdmactl will not reach this mount: {}", socket.error().message));
      return nullptr;
    }
    return std::move(*socket);
  }

  std::unique_ptr<control::ControlSocket> open_draining(client::AsyncRpcClient& rpc_client,
                                                        const client::FileSystem& files) {
    if (files.write_behind.unwritten_bytes() == 0) {
      return nullptr;
    }
    const control::MountEntry was{
        .mount_point = command_.mount_point, .source = command_.source, .owner = ::geteuid()};
    auto socket = control::open_draining_socket(loop_, was, controls(rpc_client, files));
    return socket ? std::move(*socket) : nullptr;
  }

  control::MountControls controls(client::AsyncRpcClient& rpc_client,
                                  const client::FileSystem& files) {
    control::MountControls controls;
    controls.status = [&rpc_client] { return rpc_client.status(); };
    controls.reconnect = [&rpc_client] { rpc_client.reconnect(); };
    controls.unwritten_bytes = [&files] { return files.write_behind.unwritten_bytes(); };
    controls.export_problem = [&files] { return files.export_monitor.problem(); };
    controls.server_busy = [&files] { return files.context.server.is_server_busy(); };
    controls.history = startup_.history;
    controls.options = settings_;
    controls.version = to_string(command_.options.connect.versions.front());
    controls.locks = scope_of_locks(command_.options.locks, files.context.server.features().locks);
    controls.unmounted = [this] { return session_ == nullptr || session_->has_ended(); };
    return controls;
  }

  void describe(const client::RemoteExport& remote, std::string_view verb) const {
    if (!command_.verbose) {
      return;
    }
    const Url& server = remote.rpc_client->server();
    const client::Limits limits = remote.protocol->limits();
    const auto agreed = parse_options(
        command_.source,
        fmt::format("{},vers={},proto={},port={},rsize={},wsize={}", command_.option_list,
                    to_string(remote.version), to_string(server.transport), server.port,
                    limits.read_size, limits.write_size),
        true);
    fmt::print("{} {} on {} through {}, {}\n", verb, printable(command_.source),
               printable(command_.mount_point), server.to_string(),
               printable(format_settings(agreed ? *agreed : command_.options)));
    if (const auto timeout = client::total_timeout_of(command_.options.connect.rpc)) {
      fmt::print("a call fails after {:.1f} s without an answer\n",
                 std::chrono::duration<double>(*timeout).count());
    }
    (void)std::fflush(stdout);
  }

  EventLoop& loop_;
  CommandLine& command_;
  Daemonizer& daemonizer_;
  StartupState startup_;
  std::string settings_;  ///< The mount's options, with the negotiated NFS version.
  FuseSession* session_ = nullptr;
  bool detached_ = false;
  bool outlives_terminal_ = is_ignored(SIGHUP);  ///< Detached, or under nohup(1).
  int exit_code_ = kExitSystemError;
};

int run_daemon(CommandLine& command, Daemonizer& daemonizer, StartupState startup) {
  (void)std::signal(SIGPIPE, SIG_IGN);
  // Write-behind turns over large blocks all the time, and fresh pages cost a fault each.
  ::mallopt(M_MMAP_THRESHOLD, 4 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 64 << 20);

  auto logger = open_logs(command);
  if (!logger) {
    return fail(logger.error(), kExitMountFailed);
  }
  const auto loop = EventLoop::create();
  if (!loop) {
    return fail(loop.error(), kExitSystemError);
  }
  client::ConnectSettings& connect = command.options.connect;
  connect.mounter = control::own_credentials();
  connect.rpc.reserved_port = connect.rpc.reserved_port && ::geteuid() == 0;
  connect.rpc.logger = control::tee(std::move(*logger), startup.history);
  const control::HeapSweeper sweeper(**loop);
  return MountDaemon(**loop, command, daemonizer, std::move(startup)).run();
}

}  // namespace

int serve_mount(CommandLine& command, Daemonizer& daemonizer) {
  if (command.fake) {
    return run_daemon(command, daemonizer, {});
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
  const bool needs_network = register_with_systemd(command);
  return run_daemon(command, daemonizer, {std::move(*lock), needs_network});
}

}  // namespace rpcrdma::mount
