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
#include "admin/process/heap_sweeper.hpp"
#include "admin/process/signals.hpp"
#include "client/fuse/kernel/mount_point.hpp"
#include "client/fuse/session.hpp"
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

Credentials own_credentials() {
  std::vector<gid_t> groups(static_cast<std::size_t>(std::max(::getgroups(0, nullptr), 0)));
  groups.resize(static_cast<std::size_t>(
      std::max(::getgroups(static_cast<int>(groups.size()), groups.data()), 0)));
  return {::geteuid(), ::getegid(), std::move(groups)};
}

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

/// In the words of `rpcrdmactl status`.
const char* scope_of_locks(const ServerLocks& wanted, bool server_has_locks) {
  if (wanted.flock != wanted.posix) {
    return "mixed";
  }
  if (!wanted.flock) {
    return "local";
  }
  return server_has_locks ? "server" : "none";
}

/// Killing this process frees little, and loses data that others have written. It takes privilege.
void shield_from_oom_killer() { std::ofstream("/proc/self/oom_score_adj") << "-1000"; }

/// Arranges for the mount to outlive whoever started it, and to end before the network does.
/// Returns whether systemd may be told that it needs the network.
bool settle_with_systemd(CommandLine& command) {
  Options& options = command.options;
  if (::geteuid() != 0 || !systemd_sees_our_mounts()) {
    return true;
  }
  // If it has been declared local, saying otherwise now would make a cycle in the order of units.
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

/// What must be done before any thread starts, and the fruits of it.
struct Preparations {
  Claim claim;
  bool needs_network = true;
  std::shared_ptr<control::LogHistory> history = std::make_shared<control::LogHistory>();
};

class Daemon {
 public:
  Daemon(EventLoop& loop, CommandLine& command, Launch& launch, Preparations prepared)
      : loop_(loop), command_(command), launch_(launch), prepared_(std::move(prepared)) {}

  int run() {
    const auto signals = control::SignalWatch::create(loop_, {SIGTERM, SIGINT, SIGHUP},
                                                      [this](int signal) { on_signal(signal); });
    if (!signals) {
      return fail(signals.error(), kExitSystemError);
    }
    client::TaskGroup tasks(loop_);
    tasks.spawn(live_and_stop());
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
      prepared_.claim.release();
      ::_exit(kExitInterrupted);  // Nothing is mounted, so there is no more to undo.
    }
  }

  client::Async<void> live_and_stop() {
    exit_code_ = co_await live();
    loop_.stop();
  }

  client::Async<int> live() {
    const Options& options = command_.options;
    const Result<client::Attachment> attachment = co_await reach_server();
    if (!attachment) {
      co_return give_up(attachment.error());
    }
    if (!attachment->fallback_notice.empty() && !options.foreground) {
      tell(attachment->fallback_notice);
    }
    choose_access_checks(*attachment);
    adopt_version(attachment->version);
    for (const std::string& notice : options.notices) {
      announce({LogLevel::warn, "option_notice", notice});
    }
    if (command_.fake) {
      describe(*attachment, "would mount");
      co_await attachment->protocol->say_goodbye();
      co_return kExitSuccess;
    }

    client::FileSystem files(loop_, *attachment->protocol, attachment->root, options.cache,
                             options.connect.rpc.logger);
    Session session(loop_, files);
    session_ = &session;
    const Result<void> mounted = co_await mount(session);
    std::unique_ptr<control::ControlSocket> control_socket;
    std::optional<ResultWriter> result;
    if (mounted) {
      result.emplace(
          control::MountEntry{.device = device_at(command_.mount_point), .owner = ::geteuid()});
      control_socket = open_control(*attachment->channel, files);
      describe(*attachment, "mounted");
      log_mounted(attachment->version);
      detach();
    }
    co_await session.serve();
    const auto draining_socket = open_draining(*attachment->channel, files);
    const std::size_t unwritten = co_await files.shut_down();
    session_ = nullptr;
    if (result) {
      result->record(unwritten);
    }
    if (!mounted) {
      co_return give_up(mounted.error());
    }
    co_return unwritten == 0 ? kExitSuccess : kExitMountFailed;
  }

  /// The kernel's checks would refuse what an export that maps ids allows.
  void choose_access_checks(const client::Attachment& attachment) {
    Options& options = command_.options;
    options.flags.default_permissions = options.flags.default_permissions.value_or(
        options.flags.devices || !attachment.hides_rights);
    options.cache.kernel_checks_access = *options.flags.default_permissions;
    options.cache.squashes_all = attachment.squashes_all;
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
    settings_ = spell_settings(options);
  }

  void log_mounted(client::NfsVersion version) const {
    command_.options.connect.rpc.logger->write(
        {.level = LogLevel::info,
         .event = "mounted",
         .message =
             fmt::format("mounted {} with {}", printable(command_.source), printable(settings_)),
         .fields = {{"version", std::string(to_string(version))}}});
  }

  client::Async<Result<client::Attachment>> reach_server() {
    const RetrySettings& retry = command_.options.retry;
    const TimePoint began = loop_.now();
    client::Condition never(loop_);
    for (bool first = true;; first = false) {
      auto attachment = co_await client::attach(loop_, command_.options.connect);
      const std::optional<Duration> pause =
          attachment || command_.fake ? std::nullopt
                                      : retry_pause(retry, attachment.error(), loop_.now() - began);
      if (!pause) {
        co_return attachment;
      }
      if (first) {
        const bool leaves = retry.background && !command_.options.foreground;
        announce({LogLevel::warn, "mount_retrying",
                  fmt::format("{}; trying again for {} min{} (see retry=)",
                              attachment.error().message, retry_limit(retry).count(),
                              leaves ? fmt::format(" in process {}", ::getpid()) : "")});
        if (leaves) {
          detach();
        }
      }
      co_await never.wait(nullptr, pause);
    }
  }

  client::Async<Result<void>> mount(Session& session) {
    // Not before the server has answered: a dead mount at least keeps writers off the bare
    // directory.
    clear_dead_mounts(command_.mount_point);
    // First, so that systemd never sees the mount without it.
    const bool recorded = command_.record && ::geteuid() == 0;
    if (recorded) {
      record_mount(command_.source, command_.mount_point, prepared_.needs_network);
    }
    Result<void> mounted =
        co_await session.mount(command_.source, command_.mount_point, command_.options);
    if (!mounted && recorded) {
      forget_mount(command_.mount_point);
    }
    prepared_.claim.release();
    co_return mounted;
  }

  void detach() {
    detached_ = !command_.options.foreground;
    outlives_terminal_ = outlives_terminal_ || detached_;
    launch_.detach();
  }

  /// With `foreground`, the log is on the terminal already.
  void announce(LogRecord record) const {
    if (!command_.options.foreground) {
      tell(record.message);
    }
    command_.options.connect.rpc.logger->write(std::move(record));
  }

  int give_up(const Error& error) const {
    if (detached_) {
      announce({LogLevel::error, "mount_failed", error.message});
    }
    return fail(error, kExitMountFailed);
  }

  /// A mount works without it.
  std::unique_ptr<control::ControlSocket> open_control(client::Channel& channel,
                                                       const client::FileSystem& files) {
    auto socket = control::open_mount_socket(loop_, command_.mount_point, controls(channel, files));
    if (!socket) {
      tell(fmt::format("rpcrdmactl will not reach this mount: {}", socket.error().message));
      return nullptr;
    }
    return std::move(*socket);
  }

  std::unique_ptr<control::ControlSocket> open_draining(client::Channel& channel,
                                                        const client::FileSystem& files) {
    if (files.unwritten_bytes() == 0) {
      return nullptr;
    }
    const control::MountEntry was{
        .mount_point = command_.mount_point, .source = command_.source, .owner = ::geteuid()};
    auto socket = control::open_draining_socket(loop_, was, controls(channel, files));
    return socket ? std::move(*socket) : nullptr;
  }

  control::MountControls controls(client::Channel& channel, const client::FileSystem& files) {
    control::MountControls controls;
    controls.status = [&channel] { return channel.status(); };
    controls.reconnect = [&channel] { channel.reconnect(); };
    controls.unwritten_bytes = [&files] { return files.unwritten_bytes(); };
    controls.export_problem = [&files] { return files.export_problem(); };
    controls.server_busy = [&files] { return files.is_server_busy(); };
    controls.history = prepared_.history;
    controls.options = settings_;
    controls.version = to_string(command_.options.connect.versions.front());
    controls.locks = scope_of_locks(command_.options.locks, files.features().locks);
    controls.unmounted = [this] { return session_ == nullptr || session_->has_ended(); };
    return controls;
  }

  void describe(const client::Attachment& attachment, std::string_view verb) const {
    if (!command_.verbose) {
      return;
    }
    const Url& server = attachment.channel->server();
    const client::Limits limits = attachment.protocol->limits();
    const auto agreed =
        parse_options(command_.source,
                      fmt::format("{},vers={},proto={},port={},rsize={},wsize={}", command_.words,
                                  to_string(attachment.version), to_string(server.transport),
                                  server.port, limits.read_size, limits.write_size),
                      true);
    fmt::print("{} {} on {} through {}, {}\n", verb, printable(command_.source),
               printable(command_.mount_point), server.to_string(),
               printable(spell_settings(agreed ? *agreed : command_.options)));
    if (const auto patience = client::patience_of(command_.options.connect.rpc)) {
      fmt::print("a call fails after {:.1f} s without an answer\n",
                 std::chrono::duration<double>(*patience).count());
    }
    (void)std::fflush(stdout);
  }

  EventLoop& loop_;
  CommandLine& command_;
  Launch& launch_;
  Preparations prepared_;
  std::string settings_;  ///< With the version that was agreed.
  Session* session_ = nullptr;
  bool detached_ = false;
  bool outlives_terminal_ = is_ignored(SIGHUP);  ///< It is detached, or under nohup(1).
  int exit_code_ = kExitSystemError;
};

int run_daemon(CommandLine& command, Launch& launch, Preparations prepared) {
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
  connect.mounter = own_credentials();
  connect.rpc.reserved_port = connect.rpc.reserved_port && ::geteuid() == 0;
  connect.rpc.logger = control::tee(std::move(*logger), prepared.history);
  const control::HeapSweeper sweeper(**loop);
  return Daemon(**loop, command, launch, std::move(prepared)).run();
}

}  // namespace

int serve_mount(CommandLine& command, Launch& launch) {
  if (command.fake) {
    return run_daemon(command, launch, {});
  }
  std::optional<Claim> claim = Claim::take(plain_source(command.source), command.mount_point);
  if (!claim) {
    tell(fmt::format("another process is already trying to mount {} on {}", command.source,
                     command.mount_point));
    return command.options.retry.background ? kExitSuccess : kExitMountFailed;
  }
  if (const auto there = Occupant::at(command.mount_point);
      there && there->is_of(command.source) && !there->is_dead()) {
    return fail(cannot_mount(command.mount_point, EBUSY,
                             command.source + " is already mounted there; unmount it first"),
                kExitMountFailed);
  }
  shield_from_oom_killer();
  const bool needs_network = settle_with_systemd(command);
  return run_daemon(command, launch, {std::move(*claim), needs_network});
}

}  // namespace rpcrdma::mount
