#include "client/fs/shutdown.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace rpcrdma::client {
namespace {

constexpr Duration kShutdownPoll = std::chrono::milliseconds(10);

constexpr Duration kFirstDrainingNotice = std::chrono::seconds(1);

constexpr Duration kDrainingNoticePeriod = std::chrono::minutes(1);

/// For work that risks no data, such as removing a silly name.
constexpr Duration kCleanupTimeout = std::chrono::seconds(15);

}  // namespace

Async<std::size_t> Shutdown::run() {
  const std::uint64_t lost_before = write_behind_.lost_bytes();
  Condition never(context_.scheduler);
  export_monitor_.stop();
  const SilenceLimit for_cleanup{kCleanupTimeout, context_.scheduler.now()};
  const auto worth_waiting = [&] {
    return !(limit_ && has_expired(*limit_)) &&
           (write_behind_.unwritten_files() > 0 ||
            (!context_.background.empty() && !has_expired(for_cleanup)));
  };
  TimePoint next_notice = context_.scheduler.now() + kFirstDrainingNotice;
  while (worth_waiting()) {
    if (write_behind_.unwritten_files() > 0 && context_.scheduler.now() >= next_notice) {
      next_notice = context_.scheduler.now() + kDrainingNoticePeriod;
      log_unwritten(LogLevel::warn, "draining",
                    fmt::format("has yet to confirm; process {} is still sending them, so do not "
                                "reboot",
                                ::getpid()));
    }
    co_await never.wait(nullptr, kShutdownPoll);
  }

  const std::size_t failed = write_behind_.lost_bytes() - lost_before;
  const std::size_t unwritten = write_behind_.unwritten_bytes();
  if (unwritten > 0) {
    log_unwritten(LogLevel::error, "unwritten_data", "never confirmed; write them again");
  }

  co_await protocol_.destroy_server_state();
  protocol_.shut_down();
  do {
    co_await never.wait(nullptr, kShutdownPoll);
  } while (!context_.background.empty() || write_behind_.unwritten_files() > 0);
  co_return failed + unwritten;
}

void Shutdown::limit_wait(Duration limit) {
  if (!limit_ || limit < limit_->length) {
    limit_ = SilenceLimit{limit, context_.scheduler.now()};
  }
}

bool Shutdown::has_expired(const SilenceLimit& limit) const {
  return context_.scheduler.now() - std::max(limit.since, context_.server.last_heard()) >=
         limit.length;
}

void Shutdown::log_unwritten(LogLevel level, const char* event, std::string_view fate) const {
  const std::size_t bytes = write_behind_.unwritten_bytes();
  const std::size_t files = write_behind_.unwritten_files();
  context_.log({.level = level,
                .event = event,
                .message = fmt::format("the mount ended with {} bytes in {} file(s) that the "
                                       "server {}",
                                       bytes, files, fate),
                .fields = {{"bytes", static_cast<std::int64_t>(bytes)},
                           {"files", static_cast<std::int64_t>(files)}}});
}

}  // namespace rpcrdma::client
