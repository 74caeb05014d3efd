#include "client/options/command_line.hpp"

#include <fmt/core.h>

#include <vector>

#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::mount {
namespace {

constexpr std::string_view kUsage =
    R"(Usage: mount.rpcrdma HOST:/EXPORT DIR [-sfnv] [-N NAMESPACE] [-o OPTION,...]
       umount.fuse.rpcrdma DIR [-flnrv] [-N NAMESPACE]

Mounts an NFS export through FUSE, over RDMA where there is a device. The second form,
which umount(8) runs, unmounts it and waits until queued data has reached the server.

  -o OPTIONS    comma-separated, from the lists below
  -s            skip unknown options
  -f            reach the server and check the export, but do not mount
  -n            do not record the mount in /run/mount/utab
  -v            say what was mounted, and how
  -N NAMESPACE  work in the mount namespace of this process id or file
  -h, --help    -V, --version

As in nfs(5):
  proto=auto|rdma|softrdma|tcp (auto)   port=N   mountport=N   sec=sys
  vers=3|4|4.1|4.2 (the newest that the server has)   minorversion=1|2
  lock | nolock   local_lock=none|flock|posix|all   nconnect=N
  rsize=BYTES   wsize=BYTES   hard | soft | softerr   timeo=TENTHS   retrans=N
  fg | bg   retry=MINUTES   resvport | noresvport   noacl   nordirplus
  cto | nocto   noac   actimeo=SECONDS   lookupcache=all|positive|none
  acregmin=   acregmax=   acdirmin=   acdirmax=   write=lazy|eager|wait
  ro | rw   nosuid   dev   noexec   sync   noatime   remount   _netdev   nofail

Of its own:
  remoteports=A~B   reach the server at each of these addresses or names
  fallback=tcp      carry on over TCP while RDMA fails; tcp:PORT names the port
  memreg=auto|windows|pool|register   how the server reaches this client's memory
  membudget=SIZE    the most memory to register (64M)
  inodes=N          the most files and directories to remember (131072)
  delegations=N     the most files to use with no call to the server (131072)
  copy_threads=N    threads that copy large reads and writes (up to 4)
  silence=SECONDS   reconnect when the path carries nothing for this long (5)
  idle=SECONDS      close a connection that is unused for this long (300)
  tos=N             the IP traffic class, for lossless RoCE
  norelaxed_ordering   make the card write to memory in order
  logfile=PATH      log as JSON lines, in place of the journal
  foreground        stay attached, and log as text on standard error

Examples:
  mount -t rpcrdma -o proto=rdma nas:/srv/data /mnt/data
  nas:/srv/data /mnt/data rpcrdma proto=rdma,_netdev 0 0      (in /etc/fstab)
)";

Error usage_error(std::string_view problem) {
  return invalid_argument(fmt::format("{}; see 'mount.rpcrdma --help'", problem));
}

/// The one-letter flags that a program accepts.
struct FlagSet {
  std::string_view switches;
  std::string_view with_values;
};

struct ScannedArguments {
  bool has(char flag) const { return switches.find(flag) != std::string::npos; }

  CommandLine command;
  std::vector<std::string_view> operands;
  std::string switches;
  std::string_view type;
};

void take_value(char flag, std::string_view value, ScannedArguments& scan) {
  if (flag == 'o') {
    scan.command.option_list += fmt::format(",{}", value);
  } else if (flag == 't') {
    scan.type = value;
  } else {
    const bool is_process = value.find_first_not_of("0123456789") == std::string_view::npos;
    scan.command.mount_namespace =
        is_process ? fmt::format("/proc/{}/ns/mnt", value) : std::string(value);
  }
}

/// Takes a cluster such as `-sv` or `-oro`, and from `rest` the value that it may need.
Result<void> scan_flags(const FlagSet& syntax, std::string_view cluster,
                        std::span<const std::string_view>& rest, ScannedArguments& scan) {
  for (std::size_t at = 1; at < cluster.size(); ++at) {
    const char flag = cluster[at];
    if (syntax.with_values.find(flag) != std::string_view::npos) {
      std::string_view value = cluster.substr(at + 1);
      if (value.empty() && rest.empty()) {
        return usage_error(fmt::format("-{} needs a value", flag));
      }
      if (value.empty()) {
        value = rest.front();
        rest = rest.subspan(1);
      }
      take_value(flag, value, scan);
      return {};
    }
    if (syntax.switches.find(flag) == std::string_view::npos) {
      return usage_error(fmt::format("unknown flag '{}'", printable(cluster)));
    }
    scan.switches += flag;
  }
  return {};
}

Result<ScannedArguments> scan_arguments(CommandLine::Action action, const FlagSet& syntax,
                                        std::span<const std::string_view> arguments) {
  ScannedArguments scan{.command = {.action = action}};
  while (!arguments.empty()) {
    const std::string_view argument = arguments.front();
    arguments = arguments.subspan(1);
    if (argument == "-h" || argument == "--help") {
      return ScannedArguments{.command = {.action = CommandLine::Action::help}};
    }
    if (argument == "-V" || argument == "--version") {
      return ScannedArguments{.command = {.action = CommandLine::Action::version}};
    }
    if (!argument.starts_with('-')) {
      scan.operands.push_back(argument);
    } else if (const auto scanned = scan_flags(syntax, argument, arguments, scan); !scanned) {
      return scanned.error();
    }
  }
  scan.command.verbose = scan.has('v');
  return scan;
}

}  // namespace

Result<CommandLine> parse_command_line(std::span<const std::string_view> arguments) {
  Result<ScannedArguments> scan =
      scan_arguments(CommandLine::Action::mount, {"sfnv", "otN"}, arguments);
  if (!scan) {
    return scan.error();
  }
  CommandLine& command = scan->command;
  if (command.action != CommandLine::Action::mount) {
    return std::move(command);
  }
  if (scan->operands.size() != 2) {
    return usage_error("give one HOST:/EXPORT and one directory to mount it on");
  }
  if (scan->type.ends_with("nfs4")) {
    command.option_list.insert(0, ",vers=4");
  }
  command.option_list += scan->has('s') ? ",sloppy" : "";
  Result<Options> options = parse_options(scan->operands[0], command.option_list, false);
  if (!options) {
    return options.error();
  }
  command.source = scan->operands[0];
  command.mount_point = scan->operands[1];
  command.options = std::move(*options);
  command.fake = scan->has('f');
  command.record = !scan->has('n');
  return std::move(command);
}

Result<CommandLine> parse_unmount_command_line(std::span<const std::string_view> arguments) {
  Result<ScannedArguments> scan =
      scan_arguments(CommandLine::Action::unmount, {"flnrv", "tN"}, arguments);
  if (!scan) {
    return scan.error();
  }
  CommandLine& command = scan->command;
  if (command.action != CommandLine::Action::unmount) {
    return std::move(command);
  }
  if (scan->operands.size() != 1) {
    return usage_error("give one directory to unmount");
  }
  command.mount_point = scan->operands[0];
  command.unmount_flags = scan->switches;
  return std::move(command);
}

std::string_view usage() noexcept { return kUsage; }

}  // namespace rpcrdma::mount
