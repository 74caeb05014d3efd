#include "server/config/check.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <vector>

#include "server/config/access_messages.hpp"
#include "server/config/keys.hpp"
#include "server/vfs/file_store.hpp"
#include "support/errors.hpp"
#include "support/printable.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

Result<std::vector<storage::ExportStatus>> open_exports(const storage::ExportTable& exports,
                                                        const std::string& state_directory) {
  const auto store = storage::FileStore::open(exports, {.state_directory = state_directory});
  if (!store) {
    return store.error();
  }
  return (*store)->exports();
}

Result<std::vector<storage::ExportStatus>> dry_run(const storage::ExportTable& exports) {
  std::error_code ignored;
  std::string scratch = std::filesystem::temp_directory_path(ignored) / "rpcrdmad-check.XXXXXX";
  if (!scratch.starts_with('/') || ::mkdtemp(scratch.data()) == nullptr) {
    return errno_error(errno, "--check needs a temporary directory; point TMPDIR at one");
  }
  auto statuses = open_exports(exports, scratch);
  std::filesystem::remove_all(scratch, ignored);
  return statuses;
}

/// Checks that the server could create or open `file`. An empty path means the default, which needs
/// no check.
Result<void> check_place(std::string_view key, const std::filesystem::path& file) {
  const std::filesystem::path directory = file.parent_path() / ".";
  // The systemd unit creates these two directories when it starts.
  if (file.empty() || file.parent_path() == "/var/log/rpcrdma" ||
      file.parent_path() == "/run/rpcrdma") {
    return {};
  }
  std::error_code ignored;
  if (std::filesystem::is_directory(file, ignored)) {
    return invalid_argument(
        fmt::format("{}: {} is a directory; name a file in it", key, file.string()));
  }
  if (::access(file.c_str(), W_OK) != 0 && ::access(directory.c_str(), W_OK) != 0) {
    const int number = errno;
    return errno_error(number, fmt::format("{}: cannot make {}", key, file.string()));
  }
  return {};
}

}  // namespace

Result<std::string> check(const Settings& settings, const storage::ExportTable& exports) {
  for (const Result<void>& place : {check_place("log-file", settings.log.file),
                                    check_place("control", settings.control_socket)}) {
    if (!place) {
      return place.error();
    }
  }
  const auto statuses = dry_run(exports);
  if (!statuses) {
    return statuses.error();
  }
  std::string report = storage::to_string(exports);
  const auto comment = [&](std::string_view text) { report += "# " + printable(text) + "\n"; };
  for (const storage::ExportStatus& status : *statuses) {
    if (!status.problem.empty()) {
      comment(status.problem);
    }
  }
  for (const LogRecord& record : access_messages(settings, exports)) {
    comment(record.message);
  }
  for (const std::string& risk : storage::risks_of(exports)) {
    comment(risk);
  }
  for (const auto& [key, value] : settings.from_config) {
    comment(fmt::format("from the config file: {} = {}", key->name, value));
  }
  return report;
}

}  // namespace rpcrdma::rpcrdmad
