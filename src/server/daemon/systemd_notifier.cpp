#include "server/daemon/systemd_notifier.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "support/printable.hpp"

namespace rpcrdma::rpcrdmad {
namespace {

constexpr Duration kStatusPeriod = std::chrono::seconds(2);
/// The watchdog is fed this often per timeout, so that a busy machine can be late with most feeds.
constexpr int kFeedsPerTimeout = 4;

/// The journal names the program itself, and takes the priority from a prefix: see sd-daemon(3).
void print_line(const char* priority, std::string_view message) {
  std::cerr << (errors_go_to_journal() ? priority : "rpcrdmad: ") + printable(message) + "\n";
}

}  // namespace

void print_error(std::string_view message) { print_line(SD_ERR, message); }

void print_warning(std::string_view message) {
  print_line(SD_WARNING, fmt::format("warning: {}", message));
}

bool is_supervised() { return std::getenv("NOTIFY_SOCKET") != nullptr; }

bool errors_go_to_journal() {
  // Children inherit the variable even when their output goes elsewhere.
  const char* stream = std::getenv("JOURNAL_STREAM");
  struct stat errors{};
  return stream != nullptr && ::fstat(STDERR_FILENO, &errors) == 0 &&
         fmt::format("{}:{}", errors.st_dev, errors.st_ino) == stream;
}

SystemdNotifier::SystemdNotifier(EventLoop& loop, Function<std::string()> describe)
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

void SystemdNotifier::stopping() {
  timer_.cancel();
  ::sd_notify(0, "STOPPING=1\nSTATUS=Stopping\n");
}

void SystemdNotifier::report(std::string message) {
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
