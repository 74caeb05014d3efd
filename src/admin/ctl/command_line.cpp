#include "admin/ctl/command_line.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "support/spelling.hpp"

namespace rpcrdma::ctl {
namespace {

constexpr const char* kExamples = R"(Examples:
  rpcrdmactl status                   the daemon and every mount
  rpcrdmactl status /mnt/data --json  one mount, for a script
  rpcrdmactl logs -f /mnt/data        follow a mount's log
  rpcrdmactl logs --outages           what the daemon has lost, why, and for how long
  rpcrdmactl reconnect /mnt/data      give a mount a fresh connection
  rpcrdmactl ping rdma://server       does the server answer over RDMA?
  rpcrdmactl doctor rdma://server     which layer fails, and the remedy
  rpcrdmactl exports --reload         put a changed exports file in force

Exit status: 0 if all is well, 1 if something is down or failed, 2 for a wrong command line.)";

class Cli11Syntax final : public CommandSyntax {
 public:
  explicit Cli11Syntax(CLI::App& app) : app_(app) {}

  void argument(const char* name, Value& target, const char* help) override {
    app_.add_option(name, target, help)->type_name("");
  }

  void required_argument(const char* name, std::string& target, const char* help) override {
    app_.add_option(name, target, help)->type_name("")->required();
  }

  void flag(const char* names, bool& target, const char* help) override {
    app_.add_flag(names, target, std::string(help));
  }

  void option(const char* names, const char* value, Value& target, const char* help) override {
    app_.add_option(names, target, help)->type_name(value);
  }

  void option(const char* names, const char* values, std::vector<std::string>& target,
              const char* help) override {
    const auto spaces = std::ranges::count(std::string_view(values), ' ');
    app_.add_option(names, target, help)
        ->expected(static_cast<int>(spaces) + 1)
        ->option_text(values);
  }

  void examples(const char* lines) override { app_.footer(std::string("Examples:\n") + lines); }

 private:
  CLI::App& app_;
};

std::string advice_for(std::string_view first_word, const std::vector<NamedCommand>& commands) {
  std::vector<std::string_view> names;
  names.reserve(commands.size());
  for (const NamedCommand& command : commands) {
    names.emplace_back(command.name);
  }
  const std::optional<std::string_view> meant = closest_match(first_word, names);
  if (!meant) {
    return "see rpcrdmactl --help";
  }
  return *meant == first_word ? "see rpcrdmactl " + std::string(*meant) + " --help"
                              : "did you mean " + std::string(*meant) + '?';
}

}  // namespace

ExitCode run_command_line(int argc, char** argv) {
  CLI::App app("Shows and repairs rpcrdma's daemon and mounts.", "rpcrdmactl");
  app.set_version_flag("--version", "rpcrdmactl " RPCRDMA_VERSION);
  app.footer(kExamples);
  app.require_subcommand(0, 1);
  const std::vector<NamedCommand> commands = all_commands();
  for (const auto& [name, summary, command] : commands) {
    Cli11Syntax syntax(*app.add_subcommand(name, summary));
    command->declare(syntax);
  }

  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return ExitCode::ok;
  } catch (const CLI::ParseError& error) {
    return fail(std::string(error.what()) + "; " + advice_for(argc > 1 ? argv[1] : "", commands),
                ExitCode::usage);
  }
  std::string names;
  for (const auto& [name, summary, command] : commands) {
    if (app.got_subcommand(name)) {
      return command->run();
    }
    names += (names.empty() ? "" : ", ") + std::string(name);
  }
  return fail("give a command: " + names + "; see rpcrdmactl --help", ExitCode::usage);
}

}  // namespace rpcrdma::ctl
