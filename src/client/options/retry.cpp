#include "client/options/retry.hpp"

#include <algorithm>
#include <array>
#include <cerrno>

namespace rpcrdma::mount {
namespace {

constexpr std::chrono::minutes kForegroundLimit{2};
constexpr std::chrono::minutes kBackgroundLimit{10000};
constexpr Duration kShortestPause = std::chrono::seconds(1);
constexpr Duration kLongestPause = std::chrono::minutes(1);

/// Whether the error is typical of a server, or a network, that is down or starting.
bool server_is_down(const Error& error) {
  constexpr std::array kCauses{ECONNREFUSED, ECONNRESET, ECONNABORTED, EPIPE,    ETIMEDOUT,
                               EHOSTUNREACH, EHOSTDOWN,  ENETUNREACH,  ENETDOWN, EADDRNOTAVAIL};
  return error.code == ErrorCode::timed_out || error.code == ErrorCode::program_unavailable ||
         (error.code == ErrorCode::unreachable && std::ranges::count(kCauses, error.number) > 0);
}

/// A missing device or an unknown name is usually a mistake, but during boot the device or the name
/// service may not be up yet.
bool machine_may_be_starting(const Error& error) {
  return error.code == ErrorCode::no_device ||
         (error.code == ErrorCode::unreachable && error.number == client::kUnresolvedName);
}

}  // namespace

std::chrono::minutes retry_limit(const RetrySettings& settings) {
  return settings.limit.value_or(settings.background ? kBackgroundLimit : kForegroundLimit);
}

std::optional<Duration> retry_pause(const RetrySettings& settings, const Error& error,
                                    Duration elapsed) {
  const bool asked_to_wait = settings.background || settings.at_boot || settings.limit;
  const Duration left = retry_limit(settings) - elapsed;
  if (left <= Duration::zero() ||
      !(server_is_down(error) || (asked_to_wait && machine_may_be_starting(error)))) {
    return std::nullopt;
  }
  return std::min(left, std::clamp(elapsed / 8, kShortestPause, kLongestPause));
}

}  // namespace rpcrdma::mount
