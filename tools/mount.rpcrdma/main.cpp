#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <vector>

#include "control/control_socket.hpp"
#include "control/log_output.hpp"
#include "control/signals.hpp"
#include "launch.hpp"
#include "mount/command_line.hpp"
#include "mount/session.hpp"
#include "support/printable.hpp"

namespace rpcrdma::mount {
namespace {

void tell(std::string_view message) {
  (void)std::fputs(fmt::format("mount.rpcrdma: {}\n", printable(message)).c_str(), stderr);
}

int fail(const Error& error, int exit_code) {
  tell(error.message);
  return exit_code;
}

Credentials own_credentials() {
  std::vector<gid_t> groups(static_cast<std::size_t>(std::max(::getgroups(0, nullptr), 0)));
  groups.resize(static_cast<std::size_t>(
      std::max(::getgroups(static_cast<int>(groups.size()), groups.data()), 0)));
  return {::geteuid(), ::getegid(), std::move(groups)};
}

Result<std::shared_ptr<Logger>> open_logs(const Options& options) {
  using control::LogFormat;
  if (options.log_file.empty()) {
    return control::open_log({.format = options.foreground ? LogFormat::text : LogFormat::journal});
  }
  auto file = control::open_log({.format = LogFormat::json, .file = options.log_file});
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

/// The process that serves one mount.
class Daemon {
 public:
  Daemon(EventLoop& loop, const CommandLine& command, Launch& launch)
      : loop_(loop), command_(command), launch_(launch) {}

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
      ::_exit(kExitInterrupted);  // Nothing is mounted, so there is nothing to undo.
    }
  }

  client::Async<void> live_and_stop() {
    exit_code_ = co_await live();
    loop_.stop();
  }

  client::Async<int> live() {
    const Options& options = command_.options;
    const Result<client::Attachment> attachment = co_await client::attach(loop_, options.connect);
    if (!attachment) {
      co_return fail(attachment.error(), kExitMountFailed);
    }
    if (!attachment->fallback_notice.empty() && !options.foreground) {
      tell(attachment->fallback_notice);
    }
    if (command_.fake) {
      describe(*attachment, "would mount");
      co_return kExitSuccess;
    }

    client::FileSystem files(loop_, *attachment->protocol, attachment->root, options.cache,
                             options.connect.rpc.logger);
    Session session(loop_, files);
    session_ = &session;
    const Result<void> mounted =
        co_await session.mount(command_.source, command_.mount_point, options.flags);
    std::unique_ptr<control::ControlSocket> control_socket;
    if (mounted) {
      control_socket = open_control(*attachment->channel, files);
      describe(*attachment, "mounted");
      outlives_terminal_ = outlives_terminal_ || !options.foreground;
      launch_.detach();
    }
    const bool all_written = co_await session.serve();
    session_ = nullptr;
    if (!mounted) {
      co_return fail(mounted.error(), kExitMountFailed);
    }
    co_return all_written ? kExitSuccess : kExitMountFailed;
  }

  /// A mount works without it.
  std::unique_ptr<control::ControlSocket> open_control(client::Channel& channel,
                                                       const client::FileSystem& files) {
    auto socket = control::open_mount_socket(
        loop_, command_.mount_point,
        {.status = [&channel] { return channel.status(); },
         .reconnect = [&channel] { channel.reconnect(); },
         .unwritten_bytes = [&files] { return files.unwritten_bytes(); }});
    if (!socket) {
      tell(fmt::format("rpcrdmactl will not reach this mount: {}", socket.error().message));
      return nullptr;
    }
    return std::move(*socket);
  }

  void describe(const client::Attachment& attachment, std::string_view verb) const {
    if (command_.verbose) {
      const client::Limits limits = attachment.protocol->limits();
      fmt::print("{} {} on {} through {}, vers=3,rsize={},wsize={}\n", verb,
                 printable(command_.source), printable(command_.mount_point),
                 attachment.channel->server().to_string(), limits.read_size, limits.write_size);
      (void)std::fflush(stdout);
    }
  }

  EventLoop& loop_;
  const CommandLine& command_;
  Launch& launch_;
  Session* session_ = nullptr;
  bool outlives_terminal_ = is_ignored(SIGHUP);  ///< It is detached, or under nohup(1).
  int exit_code_ = kExitSystemError;
};

int serve(CommandLine& command, Launch& launch) {
  (void)std::signal(SIGPIPE, SIG_IGN);
  // Write-behind turns over large blocks all the time, and fresh pages cost a fault each.
  ::mallopt(M_MMAP_THRESHOLD, 4 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 64 << 20);

  auto logger = open_logs(command.options);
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
  connect.rpc.logger = std::move(*logger);
  return Daemon(**loop, command, launch).run();
}

int run(std::span<const std::string_view> arguments) {
  Result<CommandLine> command = parse_command_line(arguments);
  if (!command) {
    return fail(command.error(), kExitMisuse);
  }
  if (command->action != CommandLine::Action::mount) {
    const bool help = command->action == CommandLine::Action::help;
    fmt::print("{}", help ? usage() : "mount.rpcrdma " RPCRDMA_VERSION "\n");
    return kExitSuccess;
  }
  const Result<std::string> mount_point = resolve_mount_point(command->mount_point);
  if (!mount_point) {
    return fail(mount_point.error(), kExitMountFailed);
  }
  command->mount_point = *mount_point;

  Result<Launch> launch = command->options.foreground ? Launch() : Launch::fork();
  if (!launch) {
    return fail(launch.error(), kExitSystemError);
  }
  return launch->is_parent() ? launch->wait_for_child() : serve(*command, *launch);
}

}  // namespace
}  // namespace rpcrdma::mount

int main(int count, char** values) {
  const std::vector<std::string_view> arguments(values + std::min(count, 1), values + count);
  return rpcrdma::mount::run(arguments);
}
