#include "client/helper/worker.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <csignal>
#include <optional>

#include "admin/control/control_socket.hpp"
#include "admin/log/log_history.hpp"
#include "admin/log/log_output.hpp"
#include "admin/process/credentials.hpp"
#include "admin/process/heap_sweeper.hpp"
#include "admin/process/signals.hpp"
#include "client/connect/connect.hpp"
#include "client/fuse/fuse_session.hpp"
#include "client/helper/daemonizer.hpp"
#include "client/helper/exit_code.hpp"
#include "client/helper/mount_log.hpp"
#include "client/helper/result_file.hpp"
#include "client/helper/unmount.hpp"
#include "client/helper/utab.hpp"
#include "client/keeper/keeper_watch.hpp"
#include "client/options/retry.hpp"
#include "client/options/settings.hpp"

namespace rpcrdma::mount {
namespace {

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

class Worker {
 public:
  Worker(EventLoop& loop, CommandLine& command, Handover& handover, StartupState startup,
         std::shared_ptr<control::LogHistory> history)
      : loop_(loop),
        command_(command),
        handover_(handover),
        startup_(std::move(startup)),
        history_(std::move(history)),
        keeper_(loop, command, handover, [this] { stop(); }) {}

  int run() {
    const auto signals =
        control::SignalWatch::create(loop_, {SIGTERM, SIGINT, SIGHUP}, [this](int signal) {
          if (signal != SIGHUP || !outlives_terminal()) {
            stop();
          }
        });
    if (!signals) {
      return fail(signals.error(), kExitSystemError);
    }
    if (handover_.holdings.arena) {
      if (const Result<void> turn = keeper_.await_turn(); !turn) {
        return fail(turn.error(), kExitSystemError);
      }
      journal_.emplace(loop_, handover_.holdings.arena.get());
      command_.options.connect.journal = command_.options.cache.journal = &*journal_;
    }
    client::TaskGroup tasks(loop_);
    tasks.spawn(serve_and_stop());
    loop_.run();
    return exit_code_;
  }

 private:
  void stop() {
    if (session_ != nullptr) {
      session_->stop();
    } else if (!has_finished_) {
      startup_.lock.release();
      ::_exit(kExitInterrupted);  // Nothing is mounted, so there is no more to undo.
    }
  }

  client::Async<void> serve_and_stop() {
    if (handover_.role == Handover::Role::first_worker) {
      exit_code_ = co_await mount_and_serve();
    } else {
      exit_code_ = co_await take_over_and_serve();
    }
    loop_.stop();
  }

  client::Async<int> mount_and_serve() {
    const Options& options = command_.options;
    if (journal_) {
      keeper_.start();
    }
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
    if (mounted) {
      handover_.holdings.result = create_result_file(mount_entry());
      keeper_.mounted(session.device());
      control_socket = open_control(*remote->rpc_client, files);
      describe(*remote, "mounted");
      log_mounted(remote->version);
      detach();
    }
    const int exit_code = co_await serve(*remote, files);
    co_return mounted ? exit_code : report_failure(mounted.error());
  }

  client::Async<int> take_over_and_serve() {
    const Options& options = command_.options;
    const client::RemoteExport remote = client::inherit_export(
        client::RpcEnvironment::real(loop_, options.connect.read_threads), options.connect);
    choose_access_checks(remote);
    adopt_version(remote.version);
    client::FileSystem files(loop_, *remote.protocol, remote.root, options.cache,
                             options.connect.rpc.logger);
    FuseSession session(loop_, files);
    session_ = &session;
    const Result<void> taken =
        session.take_over(std::move(handover_.holdings.device), command_.mount_point, options,
                          handover_.suspects_requests);
    if (!taken) {
      // A destructor would erase the records that the next worker needs.
      ::_exit(fail(taken.error(), kExitSystemError));
    }
    keeper_.serving(session.device());
    keeper_.start();
    // Once the mount has ended, its device number and so its socket may be another mount's.
    const auto control_socket =
        session.has_ended() ? nullptr : open_control(*remote.rpc_client, files);
    if (!control_socket) {
      control::remove_stale_sockets(mount_entry());
    }
    log_takeover(files.write_behind.unwritten_bytes());
    co_return co_await serve(remote, files);
  }

  client::Async<int> serve(const client::RemoteExport& remote, client::FileSystem& files) {
    Task on_closing = [this] { keeper_.closing(); };
    co_await session_->serve(std::move(on_closing));
    const auto draining_socket = open_draining(*remote.rpc_client, files);
    const std::size_t unwritten = co_await files.shutdown.run();
    const int exit_code = unwritten == 0 ? kExitSuccess : kExitMountFailed;
    if (handover_.holdings.result) {
      record_result(handover_.holdings.result, mount_entry(), unwritten);
    }
    session_ = nullptr;
    has_finished_ = true;
    keeper_.finished(exit_code);
    co_return exit_code;
  }

  control::MountEntry mount_entry() const {
    const dev_t device = session_->file_system();
    return {command_.mount_point, command_.source,
            fmt::format("{}:{}", major(device), minor(device)), ::geteuid()};
  }

  void log_takeover(std::size_t unwritten) const {
    const bool is_upgrade = handover_.role == Handover::Role::candidate;
    command_.options.connect.rpc.logger->write(
        {.level = LogLevel::info,
         .event = is_upgrade ? "upgraded" : "took_over",
         .message =
             fmt::format("process {} has taken over{}, with {} bytes still to be written",
                         ::getpid(), is_upgrade ? " as version " RPCRDMA_VERSION : "", unwritten),
         .fields = {{"bytes", static_cast<std::int64_t>(unwritten)}}});
  }

  /// Turns default_permissions off for an export that maps ids, since the kernel's checks would
  /// refuse what the server allows.
  void choose_access_checks(const client::RemoteExport& remote) {
    Options& options = command_.options;
    options.flags.default_permissions =
        options.flags.default_permissions.value_or(options.flags.devices || !remote.hides_rights);
    options.cache.kernel_checks_access = *options.flags.default_permissions;
    options.cache.squashes_all = remote.squashes_all;
    options.cache.server_appends = remote.is_rpcrdmad;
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
    if (!command_.options.foreground && !std::exchange(detached_, true)) {
      leave_terminal();
      keeper_.detach();
    }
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
    auto socket = control::open_mount_socket(loop_, mount_entry(), controls(rpc_client, files));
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
    auto socket = control::open_draining_socket(loop_, mount_entry(), controls(rpc_client, files));
    return socket ? std::move(*socket) : nullptr;
  }

  control::MountControls controls(client::AsyncRpcClient& rpc_client,
                                  const client::FileSystem& files) {
    control::MountControls controls;
    controls.status = [&rpc_client] { return rpc_client.status(); };
    controls.reconnect = [&rpc_client] { rpc_client.reconnect(); };
    controls.unwritten_bytes = [&files] { return files.write_behind.unwritten_bytes(); };
    controls.delegations = [&files] {
      const client::DelegationCounts counts = files.delegated.counts();
      return control::MountDelegations{counts.held, counts.granted, counts.recalled};
    };
    controls.export_problem = [&files] { return files.export_monitor.problem(); };
    controls.server_busy = [&files] { return files.context.server.is_server_busy(); };
    controls.history = history_;
    controls.options = settings_;
    controls.version = to_string(command_.options.connect.versions.front());
    controls.locks = scope_of_locks(command_.options.locks, files.context.server.features().locks);
    controls.unmounted = [this] { return session_ == nullptr || session_->has_ended(); };
    controls.upgrade = [this] { keeper_.upgrade(); };
    controls.program = [this] {
      return control::MountProgram{handover_.origin.program, runs_old_program(), handover_.peer,
                                   keeper_.is_upgrading(), keeper_.upgrade_failure()};
    };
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
  Handover& handover_;
  StartupState startup_;
  std::shared_ptr<control::LogHistory> history_;
  KeeperWatch keeper_;
  std::optional<client::Journal> journal_;
  std::string settings_;  ///< The mount's options, with the negotiated NFS version.
  FuseSession* session_ = nullptr;
  bool detached_ = false;
  bool has_finished_ = false;
  int exit_code_ = kExitSystemError;
};

}  // namespace

int run_worker(CommandLine& command, Handover handover, StartupState startup) {
  ::prctl(PR_SET_NAME, "mount.rpcrdma");
  (void)std::signal(SIGPIPE, SIG_IGN);
  // Reads turn over large blocks all the time, and fresh pages cost a fault each.
  ::mallopt(M_MMAP_THRESHOLD, 4 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 64 << 20);

  if (const Result<void> entered = handover.holdings.namespaces.settle_in_target(); !entered) {
    return fail(entered.error(), kExitSystemError);
  }
  auto logger = open_mount_log(command, handover.role != Handover::Role::first_worker);
  if (!logger) {
    return fail(logger.error(), kExitMountFailed);
  }
  const auto loop = EventLoop::create();
  if (!loop) {
    return fail(loop.error(), kExitSystemError);
  }
  const auto history = std::make_shared<control::LogHistory>();
  client::ConnectSettings& connect = command.options.connect;
  connect.mounter = control::own_credentials();
  connect.read_threads = count_copy_threads(command.options);
  connect.rpc.reserved_port = connect.rpc.reserved_port && ::geteuid() == 0;
  connect.rpc.logger = control::tee(std::move(*logger), history);
  const control::HeapSweeper sweeper(**loop);
  return Worker(**loop, command, handover, std::move(startup), history).run();
}

}  // namespace rpcrdma::mount
