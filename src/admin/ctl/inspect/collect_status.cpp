#include "admin/ctl/inspect/collect_status.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "admin/control/json_access.hpp"

namespace rpcrdma::ctl {
namespace {

using control::Json;
using control::MountEntry;
using control::SocketLocation;

/// Leaves time to start and to print within the second that `status` promises.
constexpr auto kStatusTimeout = std::chrono::milliseconds(750);

std::optional<SocketLocation> choose_daemon(const ProcessSelection& options) {
  if (options.control) {
    return SocketLocation{.path = *options.control};
  }
  return options.mount_point ? std::nullopt : control::locate_daemon_socket(::geteuid());
}

/// Derives a process's state from its listeners. A listener whose `key` equals `broken` is down.
Json process_state(const Json& parts, const char* key, const Json& broken,
                   std::string_view problem) {
  const auto count =
      static_cast<std::size_t>(std::count_if(parts.begin(), parts.end(), [&](const Json& part) {
        return part.contains(key) && part[key] == broken;
      }));
  if (count == 0) {
    return {{"state", "up"}};
  }
  return {{"state", count == parts.size() ? "down" : "degraded"}, {"problem", problem}};
}

Json process_state(const Error& error, std::string_view remedy_if_gone) {
  if (error.code == ErrorCode::unreachable) {
    return {{"state", "down"}, {"problem", fmt::format("{}; {}", error.message, remedy_if_gone)}};
  }
  return {{"state", error.code == ErrorCode::timed_out ? "unresponsive" : "unknown"},
          {"problem", error.message}};
}

/// Adds the process's own answer, without overwriting the keys that rpcrdmactl has set.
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

Json daemon_report(const SocketLocation& location, const Result<Json>& answer) {
  Json report{{"control", printable(location.path)}};
  if (!answer) {
    report.update(
        process_state(answer.error(), "start rpcrdmad, or name its socket with --control"));
    return report;
  }
  report.update(process_state(needed_listeners(*answer), "listening", false,
                              "a listener is waiting for its device, address or port"));
  if (report["state"] == "up" && control::number_at(*answer, "exports_waiting") > 0) {
    report.update({{"state", "degraded"},
                   {"problem", "an export is not being served; see rpcrdmactl exports"}});
  }
  add_new_keys(report, *answer);
  return report;
}

Json mount_state(const Json& answer) {
  std::size_t down = 0;
  std::size_t others = 0;
  std::size_t unanswered = 0;
  bool has_stuck_calls = false;
  for (const Json& connection : control::value_at(answer, "connections")) {
    if (control::value_at(connection, "use") != "standby") {
      const bool is_down = control::value_at(connection, "state") == "connecting";
      ++(is_down ? down : others);
      // A connection that is down lists only one wait: calls that were sent on it and can be
      // retransmitted safely on no other path.
      has_stuck_calls =
          has_stuck_calls || (is_down && !control::value_at(connection, "waits").empty());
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
  if (control::value_at(answer, "server_busy") == true) {
    return degraded("its server keeps putting calls off; see the server's log and its exports");
  }
  if (has_stuck_calls) {
    return degraded(
        "calls wait for a path that is down, since on another this server might run them twice; "
        "mend that path");
  }
  if (control::value_at(answer, "on_fallback") == true) {
    return degraded("its calls go by tcp until RDMA has proved itself again");
  }
  if (down > 0) {
    return degraded("a path to its server is down, and it keeps trying");
  }
  return {{"state", "up"}};
}

Json mount_report(const MountEntry& mount, const SocketLocation& location,
                  const Result<Json>& answer) {
  Json report{{"mountpoint", printable(mount.mount_point)}, {"source", printable(mount.source)}};
  report["control"] = printable(location.path);
  if (!answer && answer.error().code == ErrorCode::unreachable && control::has_a_keeper(location)) {
    report.update({{"state", "down"},
                   {"problem", "its worker has ended, and another is to take over; see its log"}});
    return report;
  }
  if (!answer) {
    report.update(process_state(answer.error(), "unmount it and mount it again"));
    return report;
  }
  report.update(mount_state(*answer));
  add_new_keys(report, *answer);
  return report;
}

/// The report on a process whose mount has left the mount table. Only the process itself still
/// knows the mount point.
Json draining_report(const SocketLocation& location, const Result<Json>& answer) {
  Json report{{"mountpoint", "an unmounted file system"},
              {"source", "unknown"},
              {"control", printable(location.path)}};
  if (!answer) {
    report.update(process_state(answer.error(), ""));
    return report;
  }
  report.update(*answer);
  report.update({{"state", "draining"},
                 {"problem", "it is unmounted and still writes out its data; do not reboot"}});
  return report;
}

/// After `umount -l` a process keeps its mount's socket and later opens a draining socket too. It
/// must be listed only once.
bool is_draining(const Result<Json>& answer, const Json& listed) {
  if (!answer) {
    return answer.error().code != ErrorCode::unreachable;
  }
  return control::number_at(*answer, "unwritten_bytes") > 0 &&
         std::none_of(listed.begin(), listed.end(), [&](const Json& other) {
           return control::value_at(other, "pid") == control::value_at(*answer, "pid");
         });
}

}  // namespace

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

void ProcessSelection::declare(CommandSyntax& syntax, const char* mount_point_help) {
  syntax.argument("MOUNTPOINT", mount_point, mount_point_help);
  syntax.option("--control", "SOCKET", control, "The daemon's control socket");
}

Result<SelectedProcess> choose_process(const ProcessSelection& selection) {
  if (selection.mount_point) {
    const Result<std::vector<MountEntry>> mounts = choose_mounts(selection.mount_point);
    if (!mounts) {
      return mounts.error();
    }
    return SelectedProcess{mounts->front().mount_point,
                           control::locate_mount_socket(mounts->front())};
  }
  if (std::optional<SocketLocation> daemon = choose_daemon(selection)) {
    return SelectedProcess{"rpcrdmad", std::move(*daemon)};
  }
  return Error{ErrorCode::unreachable, ENOENT,
               "found no daemon; name a mount point, or the daemon's socket with --control"};
}

Result<Json> collect_status(const ProcessSelection& selection) {
  const Result<std::vector<MountEntry>> mounts = choose_mounts(selection.mount_point);
  if (!mounts) {
    return mounts.error();
  }
  std::vector<SocketLocation> locations;
  std::ranges::transform(*mounts, std::back_inserter(locations), control::locate_mount_socket);
  if (!selection.mount_point) {
    for (SocketLocation& other : control::find_mount_sockets(::geteuid())) {
      if (std::ranges::count(locations, other.path, &SocketLocation::path) == 0) {
        locations.push_back(std::move(other));
      }
    }
  }
  const std::size_t mount_processes = locations.size();
  const std::optional<SocketLocation> daemon = choose_daemon(selection);
  if (daemon) {
    locations.push_back(*daemon);
  }
  const std::vector<Result<Json>> answers = control::ask(locations, "status", kStatusTimeout);
  Json report{{"daemon", daemon ? daemon_report(*daemon, answers.back()) : Json()},
              {"mounts", Json::array()}};
  for (std::size_t index = 0; index < mount_processes; ++index) {
    const Result<Json>& answer = answers[index];
    if (index < mounts->size()) {
      report["mounts"].push_back(mount_report((*mounts)[index], locations[index], answer));
    } else if (is_draining(answer, report["mounts"])) {
      report["mounts"].push_back(draining_report(locations[index], answer));
    }
  }
  return report;
}

}  // namespace rpcrdma::ctl
