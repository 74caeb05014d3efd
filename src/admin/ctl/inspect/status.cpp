// The status and reconnect commands.

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "admin/ctl/inspect/collect_status.hpp"
#include "admin/ctl/inspect/commands.hpp"
#include "admin/ctl/inspect/rates.hpp"
#include "admin/ctl/inspect/status_text.hpp"
#include "admin/ctl/terminal.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::ctl {
namespace {

using control::Json;

constexpr auto kReconnectTimeout = std::chrono::seconds(2);
constexpr auto kShortestWatchInterval = std::chrono::milliseconds(100);
constexpr const char* kNothingFound =
    "found no daemon and no mount; if rpcrdmad runs, name its socket with --control";

class StatusCommand final : public Command {
 public:
  void declare(CommandSyntax& syntax) override {
    selection_.declare(syntax, "Show only this mount");
    syntax.flag("-w,--watch", watch_, "Show it again and again, with the rates in between");
    syntax.option("--interval", "SECONDS", interval_, "Time between showings; implies --watch (1)");
    syntax.flag("--json", json_, "Print one JSON object for each showing");
    syntax.examples(R"(  rpcrdmactl status
  rpcrdmactl status /mnt/data --watch)");
  }

  ExitCode run() override {
    if (!watch_ && !interval_) {
      return show_once();
    }
    const std::optional<Duration> interval = parse_seconds(interval_.value_or("1"));
    if (!interval || *interval < kShortestWatchInterval) {
      return fail("bad interval '" + *interval_ + "': give seconds, at least 0.1", ExitCode::usage);
    }
    return watch(*interval);
  }

 private:
  ExitCode show_once() const {
    Result<Json> status = collect_status(selection_);
    if (!status) {
      return fail(status.error().message);
    }
    add_rates(*status, Json());
    fmt::print("{}", json_ ? status->dump() + '\n' : status_text(*status));
    const Json& daemon = status->at("daemon");
    const Json& mounts = status->at("mounts");
    if (daemon.is_null() && mounts.empty()) {
      return fail(kNothingFound);
    }
    const auto is_up = [](const Json& process) {
      return process.is_null() || process["state"] == "up";
    };
    return is_up(daemon) && std::all_of(mounts.begin(), mounts.end(), is_up) ? ExitCode::ok
                                                                             : ExitCode::failure;
  }

  /// Runs until a signal arrives, the mount is gone or standard output is closed.
  ExitCode watch(Duration interval) const {
    const char* between = is_capable_terminal() ? "\x1b[H\x1b[J" : "\n";
    Json earlier;
    for (; std::ferror(stdout) == 0; std::this_thread::sleep_for(interval)) {
      Result<Json> status = collect_status(selection_);
      if (!status) {
        return fail(status.error().message);
      }
      add_rates(*status, earlier);
      if (json_) {
        fmt::print("{}\n", status->dump());
      } else {
        const std::string text = status_text(*status);
        fmt::print("{}{}", between, text.empty() ? fmt::format("{}\n", kNothingFound) : text);
      }
      (void)std::fflush(stdout);
      earlier = std::move(*status);
    }
    return ExitCode::failure;
  }

  ProcessSelection selection_;
  bool watch_ = false;
  CommandSyntax::Value interval_;
  bool json_ = false;
};

class ReconnectCommand final : public Command {
 public:
  void declare(CommandSyntax& syntax) override {
    syntax.required_argument("MOUNTPOINT", mount_point_, "The mount");
    syntax.examples("  rpcrdmactl reconnect /mnt/data");
  }

  ExitCode run() override {
    const Result<SelectedProcess> mount = choose_process({.mount_point = mount_point_});
    if (!mount) {
      return fail(mount.error().message);
    }
    const Result<Json> answer =
        control::ask({&mount->location, 1}, "reconnect", kReconnectTimeout).front();
    if (!answer) {
      return fail(fmt::format("cannot reconnect {}: {}", mount->name, answer.error().message));
    }
    fmt::print("{} is reconnecting\n", printable(mount->name));
    return ExitCode::ok;
  }

 private:
  std::string mount_point_;
};

}  // namespace

std::unique_ptr<Command> status_command() { return std::make_unique<StatusCommand>(); }
std::unique_ptr<Command> reconnect_command() { return std::make_unique<ReconnectCommand>(); }

}  // namespace rpcrdma::ctl
