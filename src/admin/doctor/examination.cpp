#include "admin/doctor/examination.hpp"

#include <fmt/core.h>

#include <memory>

#include "admin/doctor/connect_checks.hpp"
#include "admin/doctor/export_access.hpp"
#include "admin/doctor/host_checks.hpp"
#include "admin/doctor/transfer_checks.hpp"

namespace rpcrdma::diagnosis {
namespace {

class Examination {
 public:
  Examination(Driver& driver, const OnFinding& on_finding)
      : driver_(driver), on_finding_(on_finding) {}

  void check_machine(const std::optional<Url>& server, Duration patience) {
    const Transport transport = server ? server->transport : Transport::rdma;
    if (transport != Transport::rdma) {
      excuse_ = fmt::format("{} uses no RDMA device", to_string(transport));
    }
    const RdmaFacts facts = excuse_ ? RdmaFacts() : gather_rdma_facts();
    step("device", [&] { return check_devices(facts); });
    step("nodes", [&] { return check_nodes(facts); });
    step("provider", [&] { return check_provider(facts); });
    if (stopped_) {
      return;
    }
    // The route comes first, though it is judged last: it says which port matters.
    const Result<Route, NoRoute> found =
        server ? find_route_within(driver_, *server, patience) : NoRoute();
    const std::optional<Route> route = found ? std::optional(*found) : std::nullopt;
    const std::vector<Port> ports = ports_in_question(facts, route);
    step("port", [&] { return check_port(ports); });
    step("gid", [&] { return check_gid(ports, route); });
    step("mtu", [&] { return check_mtu(ports); });
    step("memlock", [&] { return check_locked_memory(facts); });
    excuse_.reset();
    step("fuse", [&] { return check_fuse(inspect_node("/dev/fuse")); });
    if (!server) {
      excuse_ = "no URL was given";
    }
    step("route", [&] { return check_route(found, transport, facts); });
  }

  void check_server(const std::optional<Url>& server, const SessionOptions& options) {
    if (server && !stopped_) {
      session_.emplace(driver_, *server, options);
    }
    step("connect", [&] { return check_connect(*session_); });
    step("rpc", [&] { return check_rpc(*session_); });
    step("export", [&] { return check_export(); });
    step("small_write", [&] { return check_moving(Bulk::small, Direction::write); });
    step("small_read", [&] { return check_moving(Bulk::small, Direction::read); });
    step("large_write", [&] { return check_moving(Bulk::large, Direction::write); });
    step("large_read", [&] { return check_moving(Bulk::large, Direction::read); });
    if (const Result<void> removed = partner_ ? partner_->clean_up() : Result<void>(); !removed) {
      on_finding_("clean_up", warning("scratch_file_left", removed.error().message,
                                      "remove it yourself; nothing needs it"));
    }
  }

 private:
  void step(std::string_view name, const Function<Finding()>& check) {
    if (stopped_) {
      return;
    }
    Finding finding = excuse_ ? skipped(*excuse_) : check();
    // What a check concludes from calls that were cut short is worth nothing.
    if (driver_.interrupted()) {
      finding = failure("interrupted", "interrupted", "", EINTR);
    }
    stopped_ = finding.failed();
    on_finding_(name, finding);
  }

  Finding check_export() {
    const std::string& path = session_->url().path;
    if (path.empty()) {
      return skipped("the URL names no export");
    }
    const auto opened = open_export(*session_);
    if (!opened) {
      return opened.error();
    }
    export_ = *opened;
    return passed(fmt::format("{} may use {}", session_->link().local.host(), path));
  }

  Finding check_moving(Bulk bulk, Direction direction) {
    if (!partner_) {
      auto chosen = choose_partner(*session_, export_);
      if (!chosen && chosen.error().code == ErrorCode::program_unavailable) {
        excuse_ = chosen.error().message;
        return skipped(*excuse_);
      }
      if (!chosen) {
        return failure("transfer_refused", chosen.error().message, "see the server's log",
                       chosen.error().number);
      }
      partner_ = std::move(*chosen);
    }
    return check_transfers(*session_, *partner_, bulk, direction);
  }

  Driver& driver_;
  const OnFinding& on_finding_;
  bool stopped_ = false;
  std::optional<std::string> excuse_;  ///< While there is one, steps are skipped for this reason.
  std::optional<Session> session_;
  std::optional<OpenExport> export_;
  std::unique_ptr<Partner> partner_;
};

}  // namespace

void examine(Driver& driver, const std::optional<Url>& server, const SessionOptions& options,
             const OnFinding& on_finding) {
  Examination examination(driver, on_finding);
  examination.check_machine(server, options.patience);
  examination.check_server(server, options);
}

}  // namespace rpcrdma::diagnosis
