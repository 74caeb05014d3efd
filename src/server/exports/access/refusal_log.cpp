#include "server/exports/access/refusal_log.hpp"

#include <fmt/core.h>

#include <utility>

#include "support/wording.hpp"

namespace rpcrdma::storage {

void RefusalLog::write(const Address& peer, std::string_view reason, std::string_view why) {
  if (!logger_) {
    return;
  }
  std::string message = fmt::format("refused {}: {}", peer.host(), why);
  std::vector<LogField> fields{{"peer", peer.to_string()}, {"reason", std::string(reason)}};
  {
    const std::lock_guard lock(mutex_);
    if (const auto now = std::chrono::steady_clock::now(); now >= minute_ends_) {
      minute_ends_ = now + std::chrono::minutes(1);
      said_.clear();
      said_of_.clear();
    }
    const Address host = peer.with_port(0);
    const auto is_full = [&] {
      return said_.size() == kMaxPerMinute || said_of_.count(host) == kMaxPerHost;
    };
    if (is_full() || !said_.insert(message).second) {
      ++suppressed_;
      return;
    }
    said_of_.insert(host);
    if (is_full()) {
      message += " (further refusals are not logged for up to a minute)";
    }
    if (suppressed_ > 0) {
      message +=
          fmt::format(" ({} went unlogged)",
                      format_count(static_cast<std::uint64_t>(suppressed_), "other refusal"));
      fields.push_back({"suppressed", std::exchange(suppressed_, 0)});
    }
  }
  logger_->write({LogLevel::warn, "refused", std::move(message), std::move(fields)});
}

}  // namespace rpcrdma::storage
