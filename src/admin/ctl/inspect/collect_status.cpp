#include "admin/ctl/inspect/collect_status.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "admin/control/json_access.hpp"

namespace rpcrdma::ctl {
namespace {

using control::Endpoint;
using control::Json;
using control::MountEntry;

/// Leaves time to start and to print within the second that `status` promises.
constexpr auto kStatusPatience = std::chrono::milliseconds(750);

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

std::optional<Endpoint> choose_daemon(const Selection& options) {
  if (options.control) {
    return Endpoint{.path = *options.control};
  }
  return options.mount_point ? std::nullopt : control::find_daemon_endpoint(::geteuid());
}

/// Judges a process by its listeners: those whose `key` is `broken` do not work.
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
  if (report["state"] == "up" && control::number_at(*answer, "exports_waiting") > 0) {
    report.update({{"state", "degraded"},
                   {"problem", "an export is not being served; see rpcrdmactl exports"}});
  }
  add_new_keys(report, *answer);
  return report;
}

Json mount_verdict(const Json& answer) {
  std::size_t down = 0;
  std::size_t others = 0;
  std::size_t unanswered = 0;
  bool has_stuck_calls = false;
  for (const Json& connection : control::part(answer, "connections")) {
    if (control::part(connection, "use") != "standby") {
      const bool is_down = control::part(connection, "state") == "connecting";
      ++(is_down ? down : others);
      // While it is down, the only wait that it lists is that of its calls in doubt.
      has_stuck_calls = has_stuck_calls || (is_down && !control::part(connection, "waits").empty());
      unanswered += !is_down && connection.contains("outage_ms") ? 1U : 0U;
    }
  }
  const auto degraded = [](const char* problem) {
    return Json{{"state", "degraded"}, {"problem", problem}};
  };
  if (down > 0 && others == 0) {
    return {{"state", "down"}, {"problem", "it has lost its server, and keeps trying"}};
  }
  if (answer.contains("export_problem")) {
    return {{"state", "down"}, {"problem", control::text_at(answer, "export_problem")}};
  }
  if (unanswered > 0) {
    return degraded(
        "it is connected, but its server answers no call; see the server's process and disks");
  }
  if (control::part(answer, "server_busy") == true) {
    return degraded("its server keeps putting calls off; see the server's log and its exports");
  }
  if (has_stuck_calls) {
    return degraded(
        "calls wait for a path that is down, since on another this server might run them twice; "
        "mend that path");
  }
  if (control::part(answer, "on_fallback") == true) {
    return degraded("its calls go by tcp until RDMA has proved itself again");
  }
  if (down > 0) {
    return degraded("a path to its server is down, and it keeps trying");
  }
  return {{"state", "up"}};
}

Json mount_report(const MountEntry& mount, const Endpoint& endpoint, const Result<Json>& answer) {
  Json report{{"mountpoint", printable(mount.mount_point)}, {"source", printable(mount.source)}};
  report["control"] = printable(endpoint.path);
  if (!answer) {
    report.update(verdict(answer.error(), "unmount it and mount it again"));
    return report;
  }
  report.update(mount_verdict(*answer));
  add_new_keys(report, *answer);
  return report;
}

/// A process whose mount is gone, which only it can name.
Json draining_report(const Endpoint& endpoint, const Result<Json>& answer) {
  Json report{{"mountpoint", "an unmounted file system"},
              {"source", "unknown"},
              {"control", printable(endpoint.path)}};
  if (!answer) {
    report.update(verdict(answer.error(), ""));
    return report;
  }
  report.update(*answer);
  report.update({{"state", "draining"},
                 {"problem", "it is unmounted and still writes out its data; do not reboot"}});
  return report;
}

/// After `umount -l` a process goes on with its mount's socket, and later has a second one.
bool is_draining(const Result<Json>& answer, const Json& listed) {
  if (!answer) {
    return answer.error().code != ErrorCode::unreachable;
  }
  return control::number_at(*answer, "unwritten_bytes") > 0 &&
         std::none_of(listed.begin(), listed.end(), [&](const Json& other) {
           return control::part(other, "pid") == control::part(*answer, "pid");
         });
}

}  // namespace

void Selection::declare(Syntax& syntax, const char* mount_point_help) {
  syntax.argument("MOUNTPOINT", mount_point, mount_point_help);
  syntax.option("--control", "SOCKET", control, "The daemon's control socket");
}

Result<Process> choose_process(const Selection& selection) {
  if (selection.mount_point) {
    const Result<std::vector<MountEntry>> mounts = choose_mounts(selection.mount_point);
    if (!mounts) {
      return mounts.error();
    }
    return Process{mounts->front().mount_point, control::find_mount_endpoint(mounts->front())};
  }
  if (std::optional<Endpoint> daemon = choose_daemon(selection)) {
    return Process{"rpcrdmad", std::move(*daemon)};
  }
  return Error{ErrorCode::unreachable, ENOENT,
               "found no daemon; name a mount point, or the daemon's socket with --control"};
}

Result<Json> survey(const Selection& selection) {
  const Result<std::vector<MountEntry>> mounts = choose_mounts(selection.mount_point);
  if (!mounts) {
    return mounts.error();
  }
  std::vector<Endpoint> endpoints;
  std::ranges::transform(*mounts, std::back_inserter(endpoints), control::find_mount_endpoint);
  if (!selection.mount_point) {
    for (Endpoint& other : control::find_mount_sockets(::geteuid())) {
      if (std::ranges::count(endpoints, other.path, &Endpoint::path) == 0) {
        endpoints.push_back(std::move(other));
      }
    }
  }
  const std::size_t mount_processes = endpoints.size();
  const std::optional<Endpoint> daemon = choose_daemon(selection);
  if (daemon) {
    endpoints.push_back(*daemon);
  }
  const std::vector<Result<Json>> answers = control::ask(endpoints, "status", kStatusPatience);
  Json report{{"daemon", daemon ? daemon_report(*daemon, answers.back()) : Json()},
              {"mounts", Json::array()}};
  for (std::size_t index = 0; index < mount_processes; ++index) {
    const Result<Json>& answer = answers[index];
    if (index < mounts->size()) {
      report["mounts"].push_back(mount_report((*mounts)[index], endpoints[index], answer));
    } else if (is_draining(answer, report["mounts"])) {
      report["mounts"].push_back(draining_report(endpoints[index], answer));
    }
  }
  return report;
}

}  // namespace rpcrdma::ctl
