#include "server/daemon/supervisor.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "support/printable.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

constexpr Duration kStatusPeriod = std::chrono::seconds(2);
/// So that a busy machine can be late with most of them.
constexpr int kFeedsPerTimeout = 4;

}  // namespace

bool is_supervised() { return std::getenv("NOTIFY_SOCKET") != nullptr; }

bool errors_go_to_journal() {
  // Children inherit the variable even when their output goes elsewhere.
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat errors{};
  return stream != nullptr && ::fstat(STDERR_FILENO, &errors) == 0 &&
         fmt::format("{}:{}", errors.st_dev, errors.st_ino) == stream;
}

Supervisor::Supervisor(EventLoop& loop, Function<std::string()> describe)
    : describe_(std::move(describe)), period_(kStatusPeriod), timer_(loop) {
  if (!is_supervised()) {
    return;
  }
  if (std::uint64_t timeout_us = 0; ::sd_watchdog_enabled(0, &timeout_us) > 0) {
    watched_ = true;
    period_ = std::min<Duration>(period_, std::chrono::microseconds(timeout_us / kFeedsPerTimeout));
  }
  report("READY=1\n");
}

void Supervisor::stopping() {
  timer_.cancel();
  ::sd_notify(0, "STOPPING=1\nSTATUS=Stopping\n");
}

void Supervisor::report(std::string message) {
  if (std::string now = printable(describe_()); now != description_) {
    description_ = std::move(now);
    message += fmt::format("STATUS={}\n", description_);
  }
  if (!message.empty()) {
    ::sd_notify(0, message.c_str());
  }
  timer_.start(period_, [this] { report(watched_ ? "WATCHDOG=1\n" : ""); });
}

}  // namespace rpcrdma::rpcrdmad
