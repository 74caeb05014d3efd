#include "server/config/command_line.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <functional>

#include "server/config/keys.hpp"
#include "support/errors.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

constexpr const char* kExamples = R"(Examples:
  rpcrdmad ~/data                 share one directory with this machine only
  rpcrdmad                        serve /etc/rpcrdma/exports on rdma, softrdma and tcp
  rpcrdmad --check                look for mistakes in /etc/rpcrdma, and print who gets what
  rpcrdmad --exports FILE --listen rdma://192.0.2.1 --listen tcp://[::]:2049

An exports line:
  /srv/data 192.0.2.0/24(rw,sync) 2001:db8::/64(ro)

In the config file, each flag from --exports on is a key:
  log-level = debug)";

/// `take` gets each value, which is never empty.
CLI::Option* add_option(CLI::App& app, const std::string& flag, std::string_view value_name,
                        std::string_view help, std::function<void(const std::string&)> take) {
  const auto checked = [take_value = std::move(take)](const std::string& value) {
    if (value.empty()) {
      throw CLI::ValidationError("the value is empty");  // CLI11 puts the flag's name in front.
    }
    take_value(value);
  };
  return app.add_option(flag, CLI::callback_t(), std::string(help))
      ->each(checked)
      ->type_name(std::string(value_name));
}

void add_key(CLI::App& app, const Key& key, std::vector<Assignment>& assignments) {
  const std::string flag = fmt::format("--{}", key.name);
  const auto assign = [&](const std::string& value) { assignments.push_back({&key, value}); };
  if (key.kind == Key::Kind::toggle) {
    app.add_flag(flag)->description(std::string(key.help))->each(assign);
  } else if (auto* option = add_option(app, flag, key.value_name, key.help, assign);
             key.kind == Key::Kind::repeated) {
    option->take_all();
  }
}

}  // namespace

Result<CommandLine> parse_command_line(int argc, const char* const* argv) {
  CommandLine line;
  CLI::App app(
      "An NFS server for RDMA and TCP. It stays in the foreground until SIGTERM or Ctrl-C.",
      "rpcrdmad");
  app.footer(kExamples);
  app.set_version_flag("--version", "rpcrdmad " RPCRDMA_VERSION, "Print the version and exit");
  auto* directory =
      add_option(app, "DIR", "", "Share this directory, read-write, with this machine only",
                 [&](const std::string& value) { line.shared_directory = value; });
  add_option(app, "--config", "FILE",
             "Settings, which flags override [/etc/rpcrdma/rpcrdmad.conf, unless DIR or --exports "
             "is given]",
             [&](const std::string& value) { line.config_file = value; });
  app.add_flag("--check", line.check_only, "Check the settings and exports, print them, and exit");
  for (const Key& key : all_keys()) {
    add_key(app, key, line.assignments);
  }
  app.get_option("--exports")->excludes(directory);
  try {
    app.parse(argc, argv);
  } catch (const CLI::CallForHelp&) {
    line.print_only = app.help();
  } catch (const CLI::CallForVersion& version) {
    line.print_only = fmt::format("{}\n", version.what());
  } catch (const CLI::ParseError& error) {
    return invalid_argument(fmt::format("{} (see rpcrdmad --help)", error.what()));
  }
  return line;
}

}  // namespace rpcrdma::rpcrdmad
