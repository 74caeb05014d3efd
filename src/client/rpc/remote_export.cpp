#include "client/rpc/remote_export.hpp"

#include <algorithm>
#include <array>

namespace rpcrdma::client {

std::string_view to_string(NfsVersion version) noexcept {
  constexpr std::array<std::string_view, 3> kNames{"3", "4.1", "4.2"};
  return kNames[static_cast<std::size_t>(version)];
}

std::optional<Duration> total_timeout_of(const ClientOptions& rpc) {
  if (!rpc.max_retries) {
    return std::nullopt;
  }
  Duration total{};
  for (std::uint32_t attempt = 1; attempt <= *rpc.max_retries + 1; ++attempt) {
    total += std::min<Duration>(rpc.reply_timeout * attempt, std::chrono::minutes(10));
  }
  return total;
}

}  // namespace rpcrdma::client
