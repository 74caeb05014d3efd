#include "admin/card/card_checks.hpp"

#include <algorithm>
#include <memory>

#include "admin/card/loopback_server.hpp"
#include "admin/card/timing_checks.hpp"
#include "admin/card/verb_checks.hpp"
#include "admin/doctor/transfer_checks.hpp"

namespace rpcrdma::diagnosis {
namespace {

class CardSequence {
 public:
  CardSequence(LoopRunner& runner, CardTest test, const Function<void(std::string_view)>& on_start,
               const OnFinding& on_finding)
      : runner_(runner), test_(std::move(test)), on_start_(on_start), on_finding_(on_finding) {
    test_.client.logger = notices_;
  }

  void run() {
    if (!step("connect", [&] { return connect(); })) {
      return;
    }
    for (const VerbExercise& exercise : message_exercises()) {
      data_step(exercise.check, [&] { return check_verbs(*client_, *target_, exercise); });
    }
    // Without Send With Invalidate, the client posts a Local Invalidate for each window.
    data_step("windows", [&] { return check_mode(MemoryRegistration::windows, false); });
    data_step("invalidate", [&] {
      return test_.loopback ? check_mode(MemoryRegistration::windows, true)
                            : skipped("the server chooses, and a client with windows offers it");
    });
    data_step("pool", [&] { return check_mode(MemoryRegistration::pool, std::nullopt); });
    data_step("register", [&] { return check_mode(MemoryRegistration::per_call, std::nullopt); });
    step("idle", [&] { return check_idle(*client_, test_.idle_time); });
    time_connections();
    time_calls();
    on_start_("clean_up");
    if (const std::optional<Finding> left = clean_up(target_.get())) {
      on_finding_("clean_up", *left);
    }
  }

 private:
  /// False if the check failed.
  bool step(std::string_view name, const Function<Finding()>& check) {
    if (runner_.interrupted()) {
      return false;
    }
    on_start_(name);
    return report_check(runner_, *notices_, on_finding_, name, check());
  }

  void data_step(std::string_view name, const Function<Finding()>& check) {
    step(name, [&] { return target_ ? check() : skipped(why_no_target_); });
  }

  Result<std::unique_ptr<LoopbackServer>, Finding> start_server(std::optional<bool> invalidates) {
    // With a client's silence timeout, the server too probes the path while the client idles.
    auto started =
        LoopbackServer::start(test_.url, {.logger = notices_,
                                          .silence_timeout = ClientOptions().silence_timeout,
                                          .remote_invalidation = invalidates});
    if (!started) {
      return failure("cannot_listen", started.error().message,
                     "run `rpcrdmactl doctor` to check this machine", started.error().number);
    }
    return std::move(*started);
  }

  Finding connect() {
    if (test_.loopback) {
      auto started = start_server(std::nullopt);
      if (!started) {
        return started.error();
      }
      server_ = std::move(*started);
    }
    client_.emplace(runner_, server_ ? server_->url() : test_.url, test_.client);
    Finding connected = check_connect(*client_);
    if (connected.failed()) {
      return connected;
    }
    if (Finding answered = check_rpc(*client_); answered.failed()) {
      return answered;
    }
    if (!test_.url.path.empty()) {
      const auto opened = open_export(*client_);
      if (!opened) {
        return opened.error();
      }
      export_ = *opened;
    }
    if (auto chosen = choose_target(*client_, export_)) {
      target_ = std::move(*chosen);
    } else if (chosen.error().code == ErrorCode::program_unavailable) {
      why_no_target_ = chosen.error().message;
    } else {
      return failure("transfer_refused", chosen.error().message, "see the server's log",
                     chosen.error().number);
    }
    return connected;
  }

  /// Moves data on a connection of its own. On loopback, `invalidates` says whether the server uses
  /// Send With Invalidate.
  Finding check_mode(MemoryRegistration mode, std::optional<bool> invalidates) {
    const bool windows = mode == MemoryRegistration::windows;
    if (windows && test_.windows_are_unsafe && test_.client.memory_registration != mode) {
      return skipped("this driver's windows can crash the kernel; --memreg windows tries them");
    }
    std::unique_ptr<LoopbackServer> server;
    if (test_.loopback && invalidates) {
      auto started = start_server(invalidates);
      if (!started) {
        return started.error();
      }
      server = std::move(*started);
    }
    SyncClientOptions options = test_.client;
    options.memory_registration = mode;
    SyncClient client(runner_, server ? server->url() : client_->url(), options);
    if (Finding connected = check_connect(client); connected.failed()) {
      return windows && connected.number == EOPNOTSUPP
                 ? skipped("the device has no type 2 memory windows")
                 : connected;
    }
    // The target's own client prepares any file, and this one carries the transfers.
    return check_verbs(client, *target_, chunk_exercise());
  }

  void time_connections() {
    SetupTimes dialing;
    SetupTimes accepting;
    step("reconnect", [&] {
      return check_reconnects(*client_, [&] {
        dialing.add(client_->connection().setup);
        const ServerStatus status = server_ ? server_->status() : ServerStatus();
        if (!status.connections.empty()) {
          accepting.add(std::ranges::max(status.connections, {}, &ConnectionStatus::id).setup);
        }
      });
    });
    step("dial_steps", [&] { return dialing.finding(); });
    if (server_) {
      step("serve_steps", [&] { return accepting.finding(); });
    }
  }

  void time_calls() {
    step("latency", [&] { return time({.depth = 1}); });
    step("call_rate", [&] { return time({.depth = 32}); });
    data_step("write_rate", [&] { return time_transfers(TransferDirection::write); });
    data_step("read_rate", [&] { return time_transfers(TransferDirection::read); });
  }

  Finding time_transfers(TransferDirection direction) {
    const std::size_t size = std::min(target_->max_size(direction), kMaxTransferSize);
    if (size == 0 || (direction == TransferDirection::write && !target_->verifies())) {
      return skipped("cannot be measured with " + target_->description());
    }
    return time({direction, size, 8});
  }

  Finding time(const Workload& workload) {
    Finding finding = check_speed(*client_, target_.get(), workload, test_.measuring_time);
    finding.detail += test_.loopback ? " (loopback)" : "";
    return finding;
  }

  LoopRunner& runner_;
  CardTest test_;
  const Function<void(std::string_view)>& on_start_;
  const OnFinding& on_finding_;
  std::shared_ptr<VerbNotices> notices_ = std::make_shared<VerbNotices>();
  std::unique_ptr<LoopbackServer> server_;
  std::optional<SyncClient> client_;
  std::optional<OpenExport> export_;
  std::unique_ptr<TransferTarget> target_;
  std::string why_no_target_;
};

}  // namespace

void run_card_checks(LoopRunner& runner, const CardTest& test,
                     const Function<void(std::string_view)>& on_start,
                     const OnFinding& on_finding) {
  CardSequence(runner, test, on_start, on_finding).run();
}

}  // namespace rpcrdma::diagnosis
