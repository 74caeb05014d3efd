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
  void declare(Syntax& syntax) override {
    selection_.declare(syntax, "Only this mount");
    syntax.option("--listen", "ADDR:PORT", listen_, "Serve them over HTTP until stopped");
    syntax.examples(R"(  rpcrdmactl metrics /mnt/data
  rpcrdmactl metrics --listen 127.0.0.1:9521)");
  }

  Exit run() override {
    const Result<std::string> text = measure();
    if (!text) {
      return fail(text.error().message);
    }
    if (listen_) {
      const Result<Address> address = control::parse_metrics_address(*listen_);
      return address ? serve(*address) : fail(address.error().message, Exit::usage);
    }
    fmt::print("{}", *text);
    return Exit::ok;
  }

 private:
  Result<std::string> measure() {
    Result<control::Json> status = survey(selection_);
    if (!status) {
      return status.error();
    }
    // A daemon that stops takes its socket with it, and must not just vanish from the metrics.
    control::Json& daemon = status->at("daemon");
    has_seen_daemon_ = has_seen_daemon_ || !daemon.is_null();
    if (has_seen_daemon_ && daemon.is_null()) {
      daemon = control::Json::object();
    }
    return control::render_metrics(daemon, status->at("mounts"));
  }

  /// A survey blocks this loop, which has nothing else to do, for under a second.
  Exit serve(const Address& address) {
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
    return Exit::ok;
  }

  Selection selection_;
  Syntax::Word listen_;
  bool has_seen_daemon_ = false;
};

}  // namespace

std::unique_ptr<Command> metrics_command() { return std::make_unique<MetricsCommand>(); }

}  // namespace rpcrdma::ctl
