#include "admin/doctor/run_checks.hpp"

#include <fmt/core.h>

#include <memory>

#include "admin/doctor/connect_checks.hpp"
#include "admin/doctor/export_access.hpp"
#include "admin/doctor/host_checks.hpp"
#include "admin/doctor/transfer_checks.hpp"

namespace rpcrdma::diagnosis {
namespace {

class CheckSequence {
 public:
  CheckSequence(LoopRunner& runner, const OnFinding& on_finding)
      : runner_(runner), on_finding_(on_finding) {}

  void check_machine(const std::optional<Url>& server, Duration timeout) {
    const Transport transport = server ? server->transport : Transport::rdma;
    if (transport != Transport::rdma) {
      skip_reason_ = fmt::format("{} uses no RDMA device", to_string(transport));
    }
    const RdmaFacts facts = skip_reason_ ? RdmaFacts() : gather_rdma_facts();
    step("device", [&] { return check_devices(facts); });
    step("nodes", [&] { return check_nodes(facts); });
    step("provider", [&] { return check_provider(facts); });
    if (stopped_) {
      return;
    }
    // The route is looked up first, though it is reported last, because it selects the port.
    const Result<HostRoute, Finding> found =
        server ? find_route_within(runner_, *server, timeout) : Finding();
    const std::optional<HostRoute> route = found ? std::optional(*found) : std::nullopt;
    const std::vector<Port> ports = ports_in_question(facts, route);
    step("port", [&] { return check_port(ports); });
    step("card", [&] { return check_card(ports); });
    step("gid", [&] { return check_gid(ports, route); });
    step("mtu", [&] { return check_mtu(ports); });
    step("memlock", [&] { return check_locked_memory(facts); });
    skip_reason_.reset();
    step("fuse", [&] { return check_fuse(inspect_node("/dev/fuse")); });
    if (!server) {
      skip_reason_ = "no URL was given";
    }
    step("route", [&] { return check_route(found, transport, facts); });
  }

  void check_server(const std::optional<Url>& server, SyncClientOptions options) {
    if (server && !stopped_) {
      options.logger = notices_;
      client_.emplace(runner_, *server, std::move(options));
    }
    step("connect", [&] { return check_connect(*client_); });
    step("rpc", [&] { return check_rpc(*client_); });
    step("idle", [&] {
      return server->transport == Transport::rdma ? check_idle(*client_, kIdleTime)
                                                  : skipped("only a device can fail this way");
    });
    step("export", [&] { return check_export(); });
    step("small_write",
         [&] { return check_transfer_class(SizeClass::small, TransferDirection::write); });
    step("small_read",
         [&] { return check_transfer_class(SizeClass::small, TransferDirection::read); });
    step("large_write",
         [&] { return check_transfer_class(SizeClass::large, TransferDirection::write); });
    step("large_read",
         [&] { return check_transfer_class(SizeClass::large, TransferDirection::read); });
    if (const std::optional<Finding> left = clean_up(target_.get())) {
      on_finding_("clean_up", *left);
    }
  }

 private:
  void step(std::string_view name, const Function<Finding()>& check) {
    stopped_ = stopped_ || !report_check(runner_, *notices_, on_finding_, name,
                                         skip_reason_ ? skipped(*skip_reason_) : check());
  }

  Finding check_export() {
    const std::string& path = client_->url().path;
    if (path.empty()) {
      return skipped("the URL names no export");
    }
    const auto opened = open_export(*client_);
    if (!opened) {
      return opened.error();
    }
    export_ = *opened;
    return passed(fmt::format("{} may use {}", client_->connection().local.host(), path));
  }

  Finding check_transfer_class(SizeClass size_class, TransferDirection direction) {
    if (!target_) {
      auto chosen = choose_target(*client_, export_);
      if (!chosen && chosen.error().code == ErrorCode::program_unavailable) {
        skip_reason_ = chosen.error().message;
        return skipped(*skip_reason_);
      }
      if (!chosen) {
        return failure("transfer_refused", chosen.error().message, "see the server's log",
                       chosen.error().number);
      }
      target_ = std::move(*chosen);
    }
    return check_transfers(*client_, *target_, size_class, direction);
  }

  LoopRunner& runner_;
  const OnFinding& on_finding_;
  std::shared_ptr<VerbNotices> notices_ = std::make_shared<VerbNotices>();
  bool stopped_ = false;
  /// While it is set, checks are skipped for this reason.
  std::optional<std::string> skip_reason_;
  std::optional<SyncClient> client_;
  std::optional<OpenExport> export_;
  std::unique_ptr<TransferTarget> target_;
};

}  // namespace

bool report_check(const LoopRunner& runner, VerbNotices& notices, const OnFinding& on_finding,
                  std::string_view check, Finding finding) {
  // A conclusion drawn from interrupted calls cannot be trusted.
  if (runner.interrupted()) {
    finding = failure("interrupted", "interrupted", "", EINTR);
  }
  for (const Finding& notice : notices.take()) {
    on_finding("verbs", notice);
  }
  on_finding(check, finding);
  return !finding.failed();
}

void run_checks(LoopRunner& runner, const std::optional<Url>& server,
                const SyncClientOptions& options, const OnFinding& on_finding) {
  CheckSequence checks(runner, on_finding);
  checks.check_machine(server, options.timeout);
  checks.check_server(server, options);
}

}  // namespace rpcrdma::diagnosis
