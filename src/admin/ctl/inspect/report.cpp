// The report command. It asks processes and reads /sys. It opens no state directory and no exported
// file, and so cannot leak a key or a user's data.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "admin/control/json_access.hpp"
#include "admin/ctl/inspect/collect_status.hpp"
#include "admin/ctl/inspect/commands.hpp"
#include "admin/ctl/inspect/log_reader.hpp"
#include "admin/ctl/inspect/rates.hpp"
#include "admin/ctl/inspect/status_text.hpp"
#include "admin/ctl/inspect/versions.hpp"
#include "admin/ctl/terminal.hpp"
#include "admin/log/log_record.hpp"
#include "support/errors.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::ctl {
namespace {

namespace fs = std::filesystem;
using control::Json;
using control::text_at;
using control::value_at;

/// The rest of the file's first line that starts with `start`.
std::string line_after(const fs::path& path, std::string_view start = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(start)) {
      return printable(line.substr(start.size()));
    }
  }
  return "unknown";
}

Json rdma_ports() {
  Json ports = Json::array();
  std::error_code absent;
  for (const fs::path& device : fs::directory_iterator("/sys/class/infiniband", absent)) {
    for (const fs::path& port : fs::directory_iterator(device / "ports", absent)) {
      ports.push_back({{"device", printable(device.filename().string())},
                       {"port", printable(port.filename().string())},
                       {"firmware", line_after(device / "fw_ver")},
                       {"link_layer", line_after(port / "link_layer")},
                       {"state", line_after(port / "state")},
                       {"rate", line_after(port / "rate")}});
    }
  }
  return ports;
}

/// A process's settings, outages, log and exports. If the process refuses or does not answer, the
/// result has a `problem`.
Json process_details(const std::string& name, const Json& status) {
  const control::SocketLocation location{.path = text_at(status, "control")};
  Json found{{"name", name}};
  const auto take = [&](const char* key, const Result<Json>& answer) {
    found[answer ? key : "problem"] = answer ? *answer : Json(answer.error().message);
    return bool(answer);
  };
  if (!status.contains("pid")) {
    found["problem"] = text_at(status, "problem");
    return found;
  }
  LogReader reader(location);
  if (take("setup", control::ask({&location, 1}, "settings", LogReader::kTimeout).front()) &&
      take("outages", reader.outages()) && take("log", reader.records()) &&
      status.contains("listeners")) {
    take("exports", control::ask({&location, 1}, "exports", LogReader::kTimeout).front());
  }
  return found;
}

Json gather_report(Json status) {
  add_rates(status, Json());
  Json processes = Json::array();
  if (!status["daemon"].is_null()) {
    processes.push_back(process_details("rpcrdmad", status["daemon"]));
  }
  for (const Json& mount : status["mounts"]) {
    processes.push_back(process_details(text_at(mount, "mountpoint"), mount));
  }
  return {{"ts", control::format_time(std::chrono::system_clock::now())},
          {"versions", versions()},
          {"rdma_ports", rdma_ports()},
          {"status", std::move(status)},
          {"processes", std::move(processes)}};
}

std::string plain_line(const Json& value) {
  return (value.is_string() ? value.get<std::string>() : value.dump()) + '\n';
}

std::string report_section(const std::string& title, const Json& items,
                           std::string (*line_of)(const Json&) = plain_line) {
  std::string text = fmt::format("\n== {}\n", title);
  for (const Json& item : items) {
    text += line_of(item);
  }
  return items.empty() ? text + "none\n" : text;
}

std::string report_text(const Json& report) {
  std::string text = fmt::format("rpcrdma report, {}\n\n== Versions\n", text_at(report, "ts"));
  for (const auto& [name, version] : report["versions"].items()) {
    text += name + ": " + plain_line(version);
  }
  text += report_section("RDMA ports", report["rdma_ports"]);
  text += "\n== Status\n" + status_text(report["status"]);
  for (const Json& process : report["processes"]) {
    const std::string name = text_at(process, "name");
    if (process.contains("problem")) {
      text += report_section(name + ": incomplete", process["problem"]);
    }
    if (!process.contains("setup")) {
      continue;
    }
    text += report_section(name + ": command line", value_at(process["setup"], "command_line"));
    text += report_section(name + ": settings", value_at(process["setup"], "settings"));
    text += report_section(name + ": limits", value_at(process["setup"], "limits"));
    if (process.contains("exports")) {
      text += report_section(name + ": exports", value_at(process["exports"], "exports"));
    }
    text += report_section(name + ": outages", value_at(process, "outages"), outage_line);
    text += report_section(name + ": log", value_at(process, "log"), record_line);
  }
  return text;
}

/// Creates the file with mode 0600, and never overwrites an existing file.
Result<void> write_new_file(const std::string& path, std::string_view text) {
  UniqueFd file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file) {
    Error error = errno_error(errno, "cannot make " + path);
    error.message += "; name a new file with --output";
    return error;
  }
  while (!text.empty()) {
    const ssize_t count = ::write(file.get(), text.data(), text.size());
    if (count < 0) {
      const int number = errno;
      ::unlink(path.c_str());
      return errno_error(number, "cannot write " + path);
    }
    text.remove_prefix(static_cast<std::size_t>(count));
  }
  return {};
}

class ReportCommand final : public Command {
 public:
  void declare(CommandSyntax& syntax) override {
    selection_.declare(syntax, "Only this mount");
    syntax.option("-o,--output", "FILE", output_,
                  "A new file, or - for standard output (/tmp/rpcrdma-report-TIME.txt)");
    syntax.flag("--json", json_, "Write one JSON object");
    syntax.examples(R"(  sudo rpcrdmactl report
  sudo rpcrdmactl report /mnt/data -o - | less)");
  }

  ExitCode run() override {
    disable_colour();
    Result<Json> status = collect_status(selection_);
    if (!status) {
      return fail(status.error().message);
    }
    const Json report = gather_report(std::move(*status));
    const std::string text = json_ ? report.dump() + '\n' : report_text(report);
    for (const Json& process : report["processes"]) {
      if (process.contains("problem")) {
        fail(fmt::format("the part on {} is incomplete: {}", text_at(process, "name"),
                         text_at(process, "problem")));
      }
    }
    if (output_ == "-") {
      fmt::print("{}", text);
      return ExitCode::ok;
    }
    const std::string path = output_.value_or(default_path(text_at(report, "ts")));
    if (const Result<void> written = write_new_file(path, text); !written) {
      return fail(written.error().message);
    }
    fmt::print("wrote {}; it holds addresses and file names, so read it before you share it\n",
               printable(path));
    return ExitCode::ok;
  }

 private:
  /// Not in the current directory, which may be on the very mount that hangs.
  std::string default_path(std::string time) const {
    time.resize(time.find('.'));
    std::erase_if(time, [](char character) { return character == '-' || character == ':'; });
    return fmt::format("/tmp/rpcrdma-report-{}Z.{}", time, json_ ? "json" : "txt");
  }

  ProcessSelection selection_;
  CommandSyntax::Value output_;
  bool json_ = false;
};

}  // namespace

Json versions() {
  utsname kernel{};
  ::uname(&kernel);
  std::string system = line_after("/etc/os-release", "PRETTY_NAME=");
  std::erase(system, '"');
  return {{"rpcrdmactl", RPCRDMA_VERSION},
          {"kernel", printable(fmt::format("{} {}", kernel.release, kernel.machine))},
          {"system", system}};
}

std::unique_ptr<Command> report_command() { return std::make_unique<ReportCommand>(); }

}  // namespace rpcrdma::ctl
