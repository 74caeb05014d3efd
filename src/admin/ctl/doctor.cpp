#include "admin/ctl/doctor.hpp"

#include "admin/ctl/client_command.hpp"
#include "admin/ctl/doctor_card.hpp"
#include "admin/ctl/doctor_report.hpp"
#include "admin/doctor/run_checks.hpp"

namespace rpcrdma::ctl {
namespace {

class DoctorCommand final : public Command {
 public:
  void declare(CommandSyntax& syntax) override {
    syntax.argument("URL", url_, "SCHEME://HOST[:PORT][/EXPORT]; with none, only this machine");
    syntax.flag("--card", card_,
                "Test every verb and time it; in place of a URL, a device or address may be named");
    flags_.declare(syntax);
    syntax.flag("--json", json_, "Print one JSON object");
    syntax.examples(
        "  rpcrdmactl doctor                          is this machine ready for RDMA?\n"
        "  rpcrdmactl doctor rdma://server/srv/data   why does this not mount?\n"
        "  rpcrdmactl doctor --card mlx5_0            does this card work, and how fast?");
  }

  ExitCode run() override {
    std::optional<Url> server;
    const bool names_card = card_ && url_ && url_->find("://") == std::string::npos;
    if (url_ && !names_card) {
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
    if (card_ && server && server->transport != Transport::rdma) {
      return fail("--card tests an RDMA device; give an rdma:// URL", ExitCode::usage);
    }
    if (card_) {
      return report_on_cards({names_card ? url_ : std::nullopt, server}, *options, json_);
    }
    return run_interruptible([&](diagnosis::LoopRunner& runner) {
      DoctorReport report(
          server ? control::Json{{"url", printable(server->to_string())}} : control::Json(), json_);
      diagnosis::run_checks(runner, server, *options,
                            [&](std::string_view check, const diagnosis::Finding& finding) {
                              report.add(describe_finding(check, finding));
                            });
      return report.finish("Stopped at");
    });
  }

 private:
  CommandSyntax::Value url_;
  ConnectionFlags flags_;
  bool card_ = false;
  bool json_ = false;
};

}  // namespace

std::unique_ptr<Command> doctor_command() { return std::make_unique<DoctorCommand>(); }

}  // namespace rpcrdma::ctl
