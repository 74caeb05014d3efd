#include "server/config/access_messages.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "server/vfs/identity.hpp"

namespace rpcrdma::rpcrdmad {

std::vector<LogRecord> access_messages(const Settings& settings,
                                       const storage::ExportTable& exports) {
  const bool switches = storage::can_act_as_others();
  if (settings.shared_directory) {
    const std::string who =
        ::geteuid() == 0 ? "root" : fmt::format("root and user {}", ::geteuid());
    return {{LogLevel::info, "access",
             fmt::format("sharing {} read-write with this machine only: just {} may connect, and "
                         "other local users get {}",
                         exports.front().path, who,
                         switches ? "only their own rights to it, through a mount that root makes"
                                  : "nothing")}};
  }
  std::vector<LogRecord> records;
  if (exports.empty()) {
    records.push_back({LogLevel::warn, "access",
                       fmt::format("{} exports nothing; add a line such as /srv/data "
                                   "192.0.2.0/24(rw)",
                                   settings.exports_file.string())});
  } else if (!switches) {
    records.push_back({LogLevel::warn, "access",
                       fmt::format("every allowed client acts as user {}, whatever its uid and the "
                                   "squash options; run as root to have each act as itself",
                                   ::geteuid())});
  }
  const bool on_rdma = settings.listeners.empty() ||
                       std::ranges::count(settings.listeners, Transport::rdma, &Url::transport) > 0;
  const bool any_secure = std::ranges::any_of(exports, [](const storage::ExportEntry& entry) {
    return std::ranges::any_of(entry.rules, [](auto& rule) { return rule.options.secure; });
  });
  if (on_rdma && any_secure) {
    records.push_back(
        {LogLevel::info, "access",
         settings.rdma_secure
             ? "the Linux client uses no reserved port on rdma, so it is refused there unless its "
               "export has 'insecure'; root's mounts by mount.rpcrdma pass"
             : "with rdma-secure = no, any user of an allowed host can claim any uid on rdma"});
  }
  return records;
}

void log_access_messages(const Settings& settings, const storage::ParsedExports& exports,
                         Logger& log) {
  for (const std::string& warning : exports.warnings) {
    log.write({LogLevel::warn, "exports_warning", warning});
  }
  for (LogRecord& record : access_messages(settings, exports.table)) {
    log.write(std::move(record));
  }
}

}  // namespace rpcrdma::rpcrdmad
