#include <CLI/CLI.hpp>
#include <exception>

#include "commands.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::ctl {
namespace {

constexpr const char* kExamples = R"(Examples:
  rpcrdmactl status                   the daemon and every mount
  rpcrdmactl status /mnt/data --json  one mount, for a script
  rpcrdmactl reconnect /mnt/data      give a mount a fresh connection
  rpcrdmactl ping rdma://server       does the server answer over RDMA?
  rpcrdmactl exports --reload         put a changed exports file in force

Exit status: 0 if all is well, 1 if something is down or failed, 2 for a wrong command line.)";

/// ping's arguments as they were typed.
struct PingWords {
  std::string url;
  std::string count = "4";
  std::string interval = "1";
  bool json = false;
};

Exit run_ping(const PingWords& words) {
  const Result<Url> url = Url::parse(words.url);
  if (!url) {
    return fail(url.error().message, Exit::usage);
  }
  const std::optional<std::uint64_t> count = parse_count(words.count);
  if (!count || *count == 0) {
    return fail("bad count '" + words.count + "': give a whole number above 0", Exit::usage);
  }
  const std::optional<Duration> interval = parse_seconds(words.interval);
  if (!interval) {
    return fail("bad interval '" + words.interval + "': give seconds, such as 0.2", Exit::usage);
  }
  return ping({.url = *url, .count = *count, .interval = *interval, .json = words.json});
}

CLI::App* add_exports_command(CLI::App& app, ExportsOptions& options) {
  CLI::App* command = app.add_subcommand("exports", "List, reload or explain the daemon's exports");
  auto* reload =
      command->add_flag("--reload", options.reload, "Read the exports again: all or nothing");
  command
      ->add_option("--explain", options.explain,
                   "Say whether CLIENT may mount PATH, and by which line")
      ->expected(2)
      ->option_text("CLIENT PATH")
      ->excludes(reload);
  command->add_option("--control", options.control, "The daemon's control socket")
      ->type_name("SOCKET");
  command->add_flag("--json", options.json, "Print one JSON object");
  return command;
}

Exit run(int argc, char** argv) {
  CLI::App app("Shows and repairs rpcrdma's daemon and mounts.", "rpcrdmactl");
  app.set_version_flag("--version", "rpcrdmactl " RPCRDMA_VERSION);
  app.footer(kExamples);
  app.require_subcommand(0, 1);

  StatusOptions shown;
  CLI::App* show = app.add_subcommand("status", "Show the daemon and every mount, or one mount");
  show->add_option("MOUNTPOINT", shown.mount_point, "Show only this mount")->type_name("");
  show->add_option("--control", shown.control, "The daemon's control socket")->type_name("SOCKET");
  show->add_flag("--json", shown.json, "Print one JSON object");

  std::string mount_point;
  CLI::App* renew =
      app.add_subcommand("reconnect", "Replace a mount's connection; no call is lost");
  renew->add_option("MOUNTPOINT", mount_point, "The mount")->type_name("")->required();

  PingWords words;
  CLI::App* probe = app.add_subcommand("ping", "Time NFSv3 NULL calls to a server");
  probe->add_option("URL", words.url, "rdma://, softrdma:// or tcp://, then HOST[:PORT]")
      ->type_name("")
      ->required();
  probe->add_option("-c,--count", words.count, "Calls to make (4)")->type_name("COUNT");
  probe->add_option("-i,--interval", words.interval, "Time from one call to the next (1)")
      ->type_name("SECONDS");
  probe->add_flag("--json", words.json, "Print only a summary, as one JSON object");

  ExportsOptions asked;
  const CLI::App* table = add_exports_command(app, asked);

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return Exit::ok;
  } catch (const CLI::ParseError& error) {
    return fail(std::string(error.what()) + "; see rpcrdmactl --help", Exit::usage);
  }
  if (show->parsed()) {
    return status(shown);
  }
  if (renew->parsed()) {
    return reconnect(mount_point);
  }
  if (table->parsed()) {
    return exports(asked);
  }
  if (probe->parsed()) {
    return run_ping(words);
  }
  return fail("give a command: exports, status, reconnect or ping; see rpcrdmactl --help",
              Exit::usage);
}

}  // namespace
}  // namespace rpcrdma::ctl

int main(int argc, char** argv) {
  using namespace rpcrdma::ctl;
  try {
    const Exit exit = run(argc, argv);
    const bool printed = std::fflush(stdout) == 0 && std::ferror(stdout) == 0;
    return static_cast<int>(printed ? exit : fail("cannot write to standard output"));
  } catch (const std::exception& error) {
    return static_cast<int>(fail(error.what()));
  }
}
