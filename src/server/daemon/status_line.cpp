#include "server/daemon/status_line.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "support/wording.hpp"

namespace rpcrdma::rpcrdmad {

std::string status_line(const ServerStatus& server,
                        const std::vector<storage::ExportStatus>& exports) {
  std::set<std::string_view> listening;
  for (const ListenerStatus& listener : server.listeners) {
    if (listener.listening) {
      listening.insert(to_string(listener.url.transport));
    }
  }
  const auto served = static_cast<std::size_t>(
      std::ranges::count(exports, storage::ExportState::served, &storage::ExportStatus::state));
  std::string line =
      fmt::format("Serving {} on {}; {}", format_count(served, "export"),
                  listening.empty() ? "no listener" : fmt::to_string(fmt::join(listening, ", ")),
                  format_count(server.connections.size(), "connection"));
  if (served < exports.size()) {
    line += fmt::format("; {} waiting", format_count(exports.size() - served, "export"));
  }
  if (const auto waiting =
          std::ranges::count(server.listeners, false, &ListenerStatus::listening)) {
    line +=
        fmt::format("; {} waiting", format_count(static_cast<std::size_t>(waiting), "listener"));
  }
  return line;
}

}  // namespace rpcrdma::rpcrdmad
