// The exports command: list, reload and explain.

#include <fmt/core.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "admin/control/query.hpp"
#include "admin/ctl/inspect/commands.hpp"

namespace rpcrdma::ctl {
namespace {

using control::ExportsQuery;
using control::Json;

std::string string_at(const Json& object, const char* key) { return object.value(key, ""); }

std::string rule_text(const Json& rule) {
  return fmt::format("{}({}) at {}", string_at(rule, "client"), string_at(rule, "options"),
                     string_at(rule, "origin"));
}

// Each of these adds to the text for people, and returns whether all is well.

bool tell_list(const Json& result, std::string& text) {
  bool all_served = true;
  for (const Json& entry : result.at("exports")) {
    const bool served = entry.at("state") == "served";
    all_served = all_served && served;
    text += string_at(entry, "path") +
            (served ? "" : " is not served: " + string_at(entry, "problem")) + '\n';
    for (const Json& rule : entry.at("rules")) {
      text += "  " + rule_text(rule) + '\n';
    }
  }
  text += text.empty() ? "nothing is exported\n" : "";
  return all_served;
}

bool tell_reload(const Json& result, std::string& text) {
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

bool tell_answers(const Json& result, std::string& text) {
  bool all_allowed = true;
  for (const Json& answer : result.at("answers")) {
    const bool allowed = answer.at("allowed") == true;
    all_allowed = all_allowed && allowed;
    text += allowed ? fmt::format("{} may mount it, from the export {}\n",
                                  string_at(answer, "address"), string_at(answer, "export"))
                    : fmt::format("{} may not mount it: {}\n", string_at(answer, "address"),
                                  string_at(answer, "problem"));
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

Exit exports(const ExportsOptions& options) {
  const auto daemon = options.control ? control::Endpoint{.path = *options.control}
                                      : control::find_daemon_endpoint(::geteuid());
  if (!daemon) {
    return fail("found no daemon; if rpcrdmad runs, name its socket with --control");
  }
  ExportsQuery query{options.reload ? ExportsQuery::Action::reload : ExportsQuery::Action::list};
  if (!options.explain.empty()) {
    query = {ExportsQuery::Action::explain, options.explain.at(0), options.explain.at(1)};
    if (!query.path.starts_with('/')) {
      return fail("give --explain a client and then an absolute path", Exit::usage);
    }
  }
  const Result<Json> result = control::ask(*daemon, query);
  if (!result) {
    const bool may_go_on = options.reload && result.error().code == ErrorCode::timed_out;
    return fail(fmt::format("cannot ask rpcrdmad: {}{}", result.error().message,
                            may_go_on ? " (it may yet reload; see its log)" : ""));
  }
  std::string text;
  const auto tell = options.reload            ? tell_reload
                    : options.explain.empty() ? tell_list
                                              : tell_answers;
  const bool is_well = tell(*result, text);
  fmt::print("{}", options.json ? result->dump() + '\n' : text);
  return is_well ? Exit::ok : Exit::trouble;
}

class ExportsCommand final : public Command {
 public:
  void declare(Syntax& syntax) override {
    syntax.flag("--reload", options_.reload, "Read the exports again: all or nothing");
    syntax.option("--explain", "CLIENT PATH", options_.explain,
                  "Say whether CLIENT may mount PATH, and by which line");
    syntax.option("--control", "SOCKET", options_.control, "The daemon's control socket");
    syntax.flag("--json", options_.json, "Print one JSON object");
    syntax.examples(R"(  rpcrdmactl exports --reload
  rpcrdmactl exports --explain node7 /srv/data)");
  }

  Exit run() override {
    if (options_.reload && !options_.explain.empty()) {
      return fail("--reload excludes --explain; see rpcrdmactl --help", Exit::usage);
    }
    return exports(options_);
  }

 private:
  ExportsOptions options_;
};

}  // namespace

std::unique_ptr<Command> exports_command() { return std::make_unique<ExportsCommand>(); }

}  // namespace rpcrdma::ctl
