#include "storage/refusal_log.hpp"

#include <fmt/core.h>

namespace rpcrdma::storage {

void RefusalLog::write(const Address& peer, std::string_view reason, std::string_view why) {
  if (!logger_) {
    return;
  }
  std::string message = fmt::format("refused {}: {}", peer.host(), why);
  {
    const std::lock_guard lock(mutex_);
    if (const auto now = std::chrono::steady_clock::now(); now >= minute_ends_) {
      minute_ends_ = now + std::chrono::minutes(1);
      said_.clear();
    }
    if (said_.size() == kMaxPerMinute || !said_.insert(message).second) {
      return;
    }
    if (said_.size() == kMaxPerMinute) {
      message += " (further refusals are not logged for up to a minute)";
    }
  }
  logger_->write({LogLevel::warn,
                  "refused",
                  std::move(message),
                  {{"peer", peer.to_string()}, {"reason", std::string(reason)}}});
}

}  // namespace rpcrdma::storage
