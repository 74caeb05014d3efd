// The commands that talk to control sockets: status and reconnect.

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "control/query.hpp"
#include "inspect/commands.hpp"
#include "status_text.hpp"

namespace rpcrdma::ctl {
namespace {

using control::Endpoint;
using control::Json;
using control::MountEntry;

/// Leaves time to start and to print within the second that `status` promises.
constexpr auto kStatusPatience = std::chrono::milliseconds(750);
constexpr auto kReconnectPatience = std::chrono::seconds(2);

struct StatusOptions {
  std::optional<std::string> mount_point;
  std::optional<std::string> control;
  bool json = false;
};

/// The mount at the path, or with none every mount.
Result<std::vector<MountEntry>> choose_mounts(const std::optional<std::string>& path) {
  Result<std::vector<MountEntry>> mounts = control::read_mount_table();
  if (!mounts || !path) {
    return mounts;
  }
  const Result<MountEntry> mount = control::find_mount(*mounts, *path);
  if (!mount) {
    return mount.error();
  }
  return std::vector{*mount};
}

std::optional<Endpoint> choose_daemon(const StatusOptions& options) {
  if (options.control) {
    return Endpoint{.path = *options.control};
  }
  return options.mount_point ? std::nullopt : control::find_daemon_endpoint(::geteuid());
}

/// Judges a process by its listeners or connections: those whose `key` is `broken` do not work.
Json verdict(const Json& parts, const char* key, const Json& broken, std::string_view problem) {
  const auto count =
      static_cast<std::size_t>(std::count_if(parts.begin(), parts.end(), [&](const Json& part) {
        return part.contains(key) && part[key] == broken;
      }));
  if (count == 0) {
    return {{"state", "up"}};
  }
  return {{"state", count == parts.size() ? "down" : "degraded"}, {"problem", problem}};
}

Json verdict(const Error& error, std::string_view remedy_if_gone) {
  if (error.code == ErrorCode::unreachable) {
    return {{"state", "down"}, {"problem", fmt::format("{}; {}", error.message, remedy_if_gone)}};
  }
  return {{"state", error.code == ErrorCode::timed_out ? "unresponsive" : "unknown"},
          {"problem", error.message}};
}

/// Adds what a process says of itself. It cannot overrule what we know.
void add_new_keys(Json& report, const Json& answer) {
  for (const auto& [key, value] : answer.items()) {
    report.emplace(key, Json(value));
  }
}

Json needed_listeners(const Json& answer) {
  Json needed = Json::array();
  for (const Json& listener : answer.value("listeners", Json())) {
    if (!listener.contains("optional")) {
      needed.push_back(listener);
    }
  }
  return needed;
}

Json daemon_report(const Endpoint& endpoint, const Result<Json>& answer) {
  Json report{{"control", printable(endpoint.path)}};
  if (!answer) {
    report.update(verdict(answer.error(), "start rpcrdmad, or name its socket with --control"));
    return report;
  }
  report.update(verdict(needed_listeners(*answer), "listening", false,
                        "a listener is waiting for its device, address or port"));
  add_new_keys(report, *answer);
  return report;
}

Json mount_report(const MountEntry& mount, const Result<Json>& answer) {
  Json report{{"mountpoint", printable(mount.mount_point)}, {"source", printable(mount.source)}};
  if (!answer) {
    report.update(verdict(answer.error(), "unmount it and mount it again"));
    return report;
  }
  report.update(verdict(answer->value("connections", Json()), "state", "connecting",
                        "it has lost its server, and keeps trying"));
  add_new_keys(report, *answer);
  return report;
}

Json survey(const std::optional<Endpoint>& daemon, const std::vector<MountEntry>& mounts) {
  std::vector<Endpoint> endpoints;
  std::ranges::transform(mounts, std::back_inserter(endpoints), control::find_mount_endpoint);
  if (daemon) {
    endpoints.push_back(*daemon);
  }
  const std::vector<Result<Json>> answers = control::ask(endpoints, "status", kStatusPatience);
  Json report{{"daemon", daemon ? daemon_report(*daemon, answers.back()) : Json()},
              {"mounts", Json::array()}};
  for (std::size_t index = 0; index < mounts.size(); ++index) {
    report["mounts"].push_back(mount_report(mounts[index], answers[index]));
  }
  return report;
}

std::string report_text(const Json& report) {
  std::string text = report["daemon"].is_null() ? "" : daemon_text(report["daemon"]);
  for (const Json& mount : report["mounts"]) {
    text += (text.empty() ? "" : "\n") + mount_text(mount);
  }
  return text;
}

Exit status(const StatusOptions& options) {
  const Result<std::vector<MountEntry>> mounts = choose_mounts(options.mount_point);
  if (!mounts) {
    return fail(mounts.error().message);
  }
  const std::optional<Endpoint> daemon = choose_daemon(options);
  const Json report = survey(daemon, *mounts);
  fmt::print("{}", options.json ? report.dump() + '\n' : report_text(report));
  if (!daemon && mounts->empty()) {
    return fail("found no daemon and no mount; if rpcrdmad runs, name its socket with --control");
  }
  const auto is_up = [](const Json& process) {
    return process.is_null() || process["state"] == "up";
  };
  const bool all_up = is_up(report["daemon"]) &&
                      std::all_of(report["mounts"].begin(), report["mounts"].end(), is_up);
  return all_up ? Exit::ok : Exit::trouble;
}

Exit reconnect(const std::string& mount_point) {
  const Result<std::vector<MountEntry>> mounts = choose_mounts(mount_point);
  if (!mounts) {
    return fail(mounts.error().message);
  }
  const MountEntry& mount = mounts->front();
  const std::vector endpoints{control::find_mount_endpoint(mount)};
  const Result<Json> answer = control::ask(endpoints, "reconnect", kReconnectPatience).front();
  if (!answer) {
    return fail(fmt::format("cannot reconnect {}: {}", mount.mount_point, answer.error().message));
  }
  fmt::print("{} is reconnecting\n", printable(mount.mount_point));
  return Exit::ok;
}

class StatusCommand final : public Command {
 public:
  void declare(Syntax& syntax) override {
    syntax.argument("MOUNTPOINT", options_.mount_point, "Show only this mount");
    syntax.option("--control", "SOCKET", options_.control, "The daemon's control socket");
    syntax.flag("--json", options_.json, "Print one JSON object");
  }

  Exit run() override { return status(options_); }

 private:
  StatusOptions options_;
};

class ReconnectCommand final : public Command {
 public:
  void declare(Syntax& syntax) override {
    syntax.required_argument("MOUNTPOINT", mount_point_, "The mount");
  }

  Exit run() override { return reconnect(mount_point_); }

 private:
  std::string mount_point_;
};

}  // namespace

std::unique_ptr<Command> status_command() { return std::make_unique<StatusCommand>(); }
std::unique_ptr<Command> reconnect_command() { return std::make_unique<ReconnectCommand>(); }

}  // namespace rpcrdma::ctl
