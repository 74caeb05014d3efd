#include "mount/command_line.hpp"

#include <fmt/core.h>

#include <vector>

#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::mount {
namespace {

constexpr std::string_view kUsage = R"(Usage: mount.rpcrdma HOST:/EXPORT DIR [-sfnv] [-o OPTION,...]

Mounts an NFS export through FUSE, over RDMA where there is a device.

  -o OPTIONS  comma-separated, from the lists below
  -s          skip unknown options
  -f          reach the server and check the export, but do not mount
  -n          ignored
  -v          say what was mounted, and how
  -h, --help  -V, --version

As in nfs(5):
  proto=auto|rdma|softrdma|tcp (auto)   port=N   mountport=N   vers=3   sec=sys
  rsize=BYTES   wsize=BYTES   hard | soft | softerr   timeo=TENTHS   retrans=N
  resvport | noresvport   nolock   cto | nocto   noac   actimeo=SECONDS
  acregmin=   acregmax=   acdirmin=   acdirmax=
  ro | rw   nosuid   dev   noexec   sync   noatime   _netdev   nofail

Of its own:
  memreg=auto|windows|pool|register   how the server reaches this client's memory
  membudget=SIZE    the most memory to register (64M)
  silence=SECONDS   reconnect when the path carries nothing for this long (5)
  idle=SECONDS      close a connection that is unused for this long (300)
  tos=N             the IP traffic class, for lossless RoCE
  logfile=PATH      log as JSON lines, in place of the journal
  foreground        stay attached, and log as text on standard error

Example: mount.rpcrdma nas:/srv/data /mnt/data -o proto=rdma
)";

Error misuse(std::string_view problem) {
  return invalid_argument(fmt::format("{}; see 'mount.rpcrdma --help'", problem));
}

struct Scan {
  CommandLine command;
  std::vector<std::string_view> operands;
  std::string words;
  bool sloppy = false;
};

/// Takes a cluster such as `-sv` or `-oro`, and from `rest` the value that it may need.
Result<void> scan_flags(std::string_view cluster, std::span<const std::string_view>& rest,
                        Scan& scan) {
  for (std::size_t at = 1; at < cluster.size(); ++at) {
    const char flag = cluster[at];
    if (flag == 'o' || flag == 't') {
      std::string_view value = cluster.substr(at + 1);
      if (value.empty() && rest.empty()) {
        return misuse(fmt::format("-{} needs a value", flag));
      }
      if (value.empty()) {
        value = rest.front();
        rest = rest.subspan(1);
      }
      scan.words += flag == 'o' ? fmt::format(",{}", value) : "";
      return {};
    }
    if (std::string_view("sfnv").find(flag) == std::string_view::npos) {
      return misuse(fmt::format("unknown flag '{}'", printable(cluster)));
    }
    scan.sloppy = scan.sloppy || flag == 's';
    scan.command.fake = scan.command.fake || flag == 'f';
    scan.command.verbose = scan.command.verbose || flag == 'v';
  }
  return {};
}

}  // namespace

Result<CommandLine> parse_command_line(std::span<const std::string_view> arguments) {
  Scan scan;
  while (!arguments.empty()) {
    const std::string_view argument = arguments.front();
    arguments = arguments.subspan(1);
    if (argument == "-h" || argument == "--help") {
      return CommandLine{.action = CommandLine::Action::help};
    }
    if (argument == "-V" || argument == "--version") {
      return CommandLine{.action = CommandLine::Action::version};
    }
    if (!argument.starts_with('-')) {
      scan.operands.push_back(argument);
    } else if (const Result<void> scanned = scan_flags(argument, arguments, scan); !scanned) {
      return scanned.error();
    }
  }
  if (scan.operands.size() != 2) {
    return misuse("give one HOST:/EXPORT and one folder to mount it on");
  }
  Result<Options> options = parse_options(scan.operands[0], scan.words, scan.sloppy);
  if (!options) {
    return options.error();
  }
  scan.command.source = scan.operands[0];
  scan.command.mount_point = scan.operands[1];
  scan.command.options = std::move(*options);
  return std::move(scan.command);
}

std::string_view usage() noexcept { return kUsage; }

}  // namespace rpcrdma::mount
