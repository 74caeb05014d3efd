// The exports command: list, reload and explain.

#include <fmt/core.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "admin/control/json_access.hpp"
#include "admin/control/query.hpp"
#include "admin/ctl/inspect/commands.hpp"

namespace rpcrdma::ctl {
namespace {

using control::ExportsQuery;
using control::Json;
using control::text_at;

std::string rule_text(const Json& rule) {
  return fmt::format("{}({}) at {}", text_at(rule, "client"), text_at(rule, "options"),
                     text_at(rule, "origin"));
}

// Each of these appends to the human-readable text, and returns whether all is well.

bool format_list(const Json& result, std::string& text) {
  bool all_served = true;
  for (const Json& entry : result.at("exports")) {
    const bool served = entry.at("state") == "served";
    all_served = all_served && served;
    text += text_at(entry, "path") +
            (served ? "" : " is not served: " + text_at(entry, "problem")) + '\n';
    for (const Json& rule : entry.at("rules")) {
      text += "  " + rule_text(rule) + '\n';
    }
  }
  text += text.empty() ? "nothing is exported\n" : "";
  return all_served;
}

bool format_reload(const Json& result, std::string& text) {
  const bool reloaded = result.at("reloaded") == true;
  for (const Json& warning : result.at("warnings")) {
    text += "warning: " + warning.get<std::string>() + '\n';
  }
  for (const Json& error : result.at("errors")) {
    text += error.get<std::string>() + '\n';
  }
  text += reloaded ? "reloaded\n" : "not reloaded; the old exports stay in force\n";
  return reloaded;
}

bool format_answers(const Json& result, std::string& text) {
  bool all_allowed = true;
  for (const Json& answer : result.at("answers")) {
    const bool allowed = answer.at("allowed") == true;
    all_allowed = all_allowed && allowed;
    text += allowed ? fmt::format("{} may mount it, from the export {}\n",
                                  text_at(answer, "address"), text_at(answer, "export"))
                    : fmt::format("{} may not mount it: {}\n", text_at(answer, "address"),
                                  text_at(answer, "problem"));
    if (answer.contains("rule")) {
      text += "  " + rule_text(answer["rule"]) + '\n';
    }
  }
  return all_allowed;
}

struct ExportsOptions {
  bool reload = false;
  std::vector<std::string> explain;  ///< A client and a path, or nothing.
  std::optional<std::string> control;
  bool json = false;
};

ExitCode exports(const ExportsOptions& options) {
  const auto daemon = options.control ? control::SocketLocation{.path = *options.control}
                                      : control::locate_daemon_socket(::geteuid());
  if (!daemon) {
    return fail("found no daemon; if rpcrdmad runs, name its socket with --control");
  }
  ExportsQuery query{options.reload ? ExportsQuery::Action::reload : ExportsQuery::Action::list};
  if (!options.explain.empty()) {
    query = {ExportsQuery::Action::explain, options.explain.at(0), options.explain.at(1)};
    if (!query.path.starts_with('/')) {
      return fail("give --explain a client and then an absolute path", ExitCode::usage);
    }
  }
  const Result<Json> result = control::ask(*daemon, query);
  if (!result) {
    const bool may_go_on = options.reload && result.error().code == ErrorCode::timed_out;
    return fail(fmt::format("cannot ask rpcrdmad: {}{}", result.error().message,
                            may_go_on ? " (it may yet reload; see its log)" : ""));
  }
  std::string text;
  const auto format_result = options.reload            ? format_reload
                             : options.explain.empty() ? format_list
                                                       : format_answers;
  const bool is_ok = format_result(*result, text);
  fmt::print("{}", options.json ? result->dump() + '\n' : text);
  return is_ok ? ExitCode::ok : ExitCode::failure;
}

class ExportsCommand final : public Command {
 public:
  void declare(CommandSyntax& syntax) override {
    syntax.flag("--reload", options_.reload, "Read the exports again: all or nothing");
    syntax.option("--explain", "CLIENT PATH", options_.explain,
                  "Say whether CLIENT may mount PATH, and by which line");
    syntax.option("--control", "SOCKET", options_.control, "The daemon's control socket");
    syntax.flag("--json", options_.json, "Print one JSON object");
    syntax.examples(R"(  rpcrdmactl exports --reload
  rpcrdmactl exports --explain node7 /srv/data)");
  }

  ExitCode run() override {
    if (options_.reload && !options_.explain.empty()) {
      return fail("--reload excludes --explain; see rpcrdmactl --help", ExitCode::usage);
    }
    return exports(options_);
  }

 private:
  ExportsOptions options_;
};

}  // namespace

std::unique_ptr<Command> exports_command() { return std::make_unique<ExportsCommand>(); }

}  // namespace rpcrdma::ctl
