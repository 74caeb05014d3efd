#include "status_line.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <set>

namespace rpcrdma::rpcrdmad {
namespace {

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

}  // namespace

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
      fmt::format("Serving {} on {}; {}", counted(served, "export"),
                  listening.empty() ? "no listener" : fmt::to_string(fmt::join(listening, ", ")),
                  counted(server.connections.size(), "connection"));
  if (served < exports.size()) {
    line += fmt::format("; {} waiting", counted(exports.size() - served, "export"));
  }
  if (const auto waiting =
          std::ranges::count(server.listeners, false, &ListenerStatus::listening)) {
    line += fmt::format("; {} waiting", counted(static_cast<std::size_t>(waiting), "listener"));
  }
  return line;
}

}  // namespace rpcrdma::rpcrdmad
