#include "admin/ctl/doctor.hpp"

#include <fmt/core.h>

#include <array>
#include <nlohmann/json.hpp>

#include "admin/control/protocol.hpp"
#include "admin/ctl/client_command.hpp"
#include "admin/ctl/terminal.hpp"
#include "admin/doctor/run_checks.hpp"

namespace rpcrdma::ctl {
namespace {

using diagnosis::Finding;

/// Shows findings as they come, or gathers them into one JSON object.
class DoctorReport {
 public:
  DoctorReport(const std::optional<Url>& url, bool as_json) : as_json_(as_json) {
    if (url) {
      json_["url"] = printable(url->to_string());
    }
    json_["ok"] = true;
  }

  void add(std::string_view check, const Finding& finding) {
    if (finding.failed()) {
      failed_check_ = check;
      json_["ok"] = false;
      json_["cause"] = finding.cause;
    }
    has_warning_ = has_warning_ || finding.verdict == diagnosis::CheckStatus::warn;
    if (as_json_) {
      checks_.push_back(finding_json(check, finding));
    } else {
      print(check, finding);
    }
  }

  ExitCode finish() {
    if (as_json_) {
      json_["checks"] = std::move(checks_);
      fmt::print("{}\n", json_.dump());
    } else if (failed_check_.empty()) {
      fmt::print("\nNo fault found{}.\n", has_warning_ ? ", but see the warnings" : "");
    } else {
      fmt::print("\nStopped at {}: {}.\n", failed_check_, json_["cause"].get<std::string>());
    }
    return failed_check_.empty() ? ExitCode::ok : ExitCode::failure;
  }

 private:
  struct StatusLabel {
    const char* text;
    TextStyle style;
  };

  static StatusLabel label_of(const Finding& finding) {
    constexpr std::array<StatusLabel, 4> kLabels{{{"ok", TextStyle::good},
                                                  {"warn", TextStyle::warning},
                                                  {"fail", TextStyle::bad},
                                                  {"skip", TextStyle::faint}}};
    return kLabels.at(static_cast<std::size_t>(finding.verdict));
  }

  static void print(std::string_view check, const Finding& finding) {
    const auto [text, style] = label_of(finding);
    fmt::print("{}  {:<11}  {}\n", colourize(fmt::format("{:<4}", text), style), check,
               colourize(finding.detail, style == TextStyle::faint ? style : TextStyle::plain));
    if (!finding.remedy.empty()) {
      fmt::print("{:19}{}\n", "", colourize("remedy: " + finding.remedy, TextStyle::strong));
    }
    (void)std::fflush(stdout);
  }

  static control::Json finding_json(std::string_view check, const Finding& finding) {
    control::Json json{{"check", check},
                       {"status", label_of(finding).text},
                       {"detail", printable(finding.detail)}};
    if (!finding.cause.empty()) {
      json["cause"] = finding.cause;
    }
    if (!finding.remedy.empty()) {
      json["remedy"] = printable(finding.remedy);
    }
    if (finding.number != 0) {
      json["errno"] = -finding.number;
    }
    return json;
  }

  bool as_json_;
  control::Json json_;
  control::Json checks_ = control::Json::array();
  std::string_view failed_check_;
  bool has_warning_ = false;
};

class DoctorCommand final : public Command {
 public:
  void declare(CommandSyntax& syntax) override {
    syntax.argument("URL", url_, "SCHEME://HOST[:PORT][/EXPORT]; with none, only this machine");
    flags_.declare(syntax);
    syntax.flag("--json", json_, "Print one JSON object");
    syntax.examples(
        "  rpcrdmactl doctor                          is this machine ready for RDMA?\n"
        "  rpcrdmactl doctor rdma://server/srv/data   why does this not mount?");
  }

  ExitCode run() override {
    std::optional<Url> server;
    if (url_) {
      const Result<Url> parsed = Url::parse(*url_);
      if (!parsed) {
        return fail(parsed.error().message, ExitCode::usage);
      }
      server = *parsed;
    }
    const auto options = flags_.options();
    if (!options) {
      return fail(options.error().message, ExitCode::usage);
    }
    return run_interruptible([&](diagnosis::LoopRunner& runner) {
      DoctorReport report(server, json_);
      diagnosis::run_checks(
          runner, server, *options,
          [&](std::string_view check, const Finding& finding) { report.add(check, finding); });
      return report.finish();
    });
  }

 private:
  CommandSyntax::Value url_;
  ConnectionFlags flags_;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> doctor_command() { return std::make_unique<DoctorCommand>(); }

}  // namespace rpcrdma::ctl
