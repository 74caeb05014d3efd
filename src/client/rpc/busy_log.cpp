#include "client/rpc/busy_log.hpp"

#include <fmt/core.h>

namespace rpcrdma::client {

void BusyLog::note(Duration paused, std::string_view answer) {
  if (paused < kQuietFor) {
    return;
  }
  busy_until_ = clock_.now() + kBusyFor;
  if (!logger_ || clock_.now() < next_record_) {
    return;
  }
  next_record_ = clock_.now() + kReminderPeriod;
  logger_->write({.level = LogLevel::warn,
                  .event = "server_busy",
                  .message = fmt::format("for {} s the server has answered a call with {}; still "
                                         "trying; see the server's log",
                                         paused / std::chrono::seconds(1), answer)});
}

}  // namespace rpcrdma::client
