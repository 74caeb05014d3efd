// The metrics command.

#include "admin/metrics/metrics.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "admin/ctl/inspect/collect_status.hpp"
#include "admin/ctl/inspect/commands.hpp"
#include "admin/metrics/metrics_endpoint.hpp"
#include "admin/process/signals.hpp"

namespace rpcrdma::ctl {
namespace {

class MetricsCommand final : public Command {
 public:
  void declare(CommandSyntax& syntax) override {
    selection_.declare(syntax, "Only this mount");
    syntax.option("--listen", "ADDR:PORT", listen_, "Serve them over HTTP until stopped");
    syntax.examples(R"(  rpcrdmactl metrics /mnt/data
  rpcrdmactl metrics --listen 127.0.0.1:9521)");
  }

  ExitCode run() override {
    const Result<std::string> text = measure();
    if (!text) {
      return fail(text.error().message);
    }
    if (listen_) {
      const Result<Address> address = control::parse_metrics_address(*listen_);
      return address ? serve(*address) : fail(address.error().message, ExitCode::usage);
    }
    fmt::print("{}", *text);
    return ExitCode::ok;
  }

 private:
  Result<std::string> measure() {
    Result<control::Json> status = collect_status(selection_);
    if (!status) {
      return status.error();
    }
    // A daemon that stops removes its socket. Report it as not responding, rather than dropping its
    // series.
    control::Json& daemon = status->at("daemon");
    has_seen_daemon_ = has_seen_daemon_ || !daemon.is_null();
    if (has_seen_daemon_ && daemon.is_null()) {
      daemon = control::Json::object();
    }
    return control::render_metrics(daemon, status->at("mounts"));
  }

  /// collect_status() blocks this loop for under a second. The loop has nothing else to do.
  ExitCode serve(const Address& address) {
    const auto loop = EventLoop::create();
    if (!loop) {
      return fail(loop.error().message);
    }
    const auto signals =
        control::SignalWatch::create(**loop, {SIGTERM, SIGINT}, [&](int) { (*loop)->stop(); });
    const auto endpoint = control::open_metrics(**loop, address, [this] {
      const Result<std::string> text = measure();
      return text ? *text : "# " + printable(text.error().message) + '\n';
    });
    if (!signals || !endpoint) {
      return fail((signals ? endpoint.error() : signals.error()).message);
    }
    fmt::print("serving http://{}/metrics\n", (*endpoint)->address().to_string());
    (void)std::fflush(stdout);
    (*loop)->run();
    return ExitCode::ok;
  }

  ProcessSelection selection_;
  CommandSyntax::Value listen_;
  bool has_seen_daemon_ = false;
};

}  // namespace

std::unique_ptr<Command> metrics_command() { return std::make_unique<MetricsCommand>(); }

}  // namespace rpcrdma::ctl
