#include "client/fuse/kernel/process_state.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <string>

#include "support/unique_fd.hpp"

namespace rpcrdma::mount {
namespace {

/// FUSE does not say which signal came, so for a process that we cannot see it may have been a
/// fatal one. This timeout outlasts a server's restart and grace period, and still lets such a
/// process die.
constexpr Duration kUnknownSignalGrace = std::chrono::minutes(2);

/// An exiting process can be given no error, and its data stays queued. So its close waits only for
/// the sake of close-to-open on other clients. That is worth waiting through a server's restart,
/// but not a hang.
constexpr Duration kExitGrace = std::chrono::seconds(10);

/// A handled signal interrupts an attempt to lock only after this long.
constexpr Duration kLockGrace = std::chrono::seconds(10);

constexpr std::uint64_t bit(int signal) { return std::uint64_t{1} << (signal - 1); }
constexpr std::uint64_t kStopRequests =
    bit(SIGHUP) | bit(SIGINT) | bit(SIGQUIT) | bit(SIGABRT) | bit(SIGTERM);

std::uint64_t number_at(std::string_view text, std::size_t start, int base) {
  std::uint64_t number = 0;
  if (start < text.size()) {
    std::from_chars(text.data() + start, text.data() + text.size(), number, base);
  }
  return number;
}

std::uint64_t number_after(std::string_view status, std::string_view label, int base) {
  const std::size_t start = status.find(label);
  return start == std::string_view::npos ? 0 : number_at(status, start + label.size(), base);
}

std::uint64_t signal_set(std::string_view status, std::string_view label) {
  return number_after(status, label, 16);
}

/// The decimal numbers on the line that begins with `label`.
std::vector<std::uint32_t> numbers_after(std::string_view status, std::string_view label) {
  std::vector<std::uint32_t> numbers;
  const std::size_t start = status.find(label);
  if (start == std::string_view::npos) {
    return numbers;
  }
  std::uint32_t number = 0;
  for (const char* next = status.begin() + start + label.size();
       next < status.end() && *next != '\n';) {
    const auto [end, error] = std::from_chars(next, status.end(), number);
    if (error == std::errc()) {
      numbers.push_back(number);
    }
    next = std::max(end, next + 1);
  }
  return numbers;
}

/// A process gives up its address space early in its exit. A kernel thread has none either, but
/// only kernel threads ignore SIGKILL.
bool is_exiting(std::string_view status) {
  return status.find("\nVmSize:") == std::string_view::npos &&
         (signal_set(status, "\nSigIgn:\t") & bit(SIGKILL)) == 0;
}

/// `status` is the only /proc file of a waiting thread that is safe to read here. On some kernels
/// `stat` takes a lock that execve(2) holds while it closes files, and so while it waits for our
/// reply.
std::string read_status(pid_t thread) {
  const UniqueFd file(
      ::open(fmt::format("/proc/{0}/task/{0}/status", thread).c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> block{};
  ssize_t size = 0;
  while (file && (size = ::read(file.get(), block.data(), block.size())) > 0) {
    text.append(block.data(), static_cast<std::size_t>(size));
  }
  return text;
}

}  // namespace

ProcessState parse_process_state(std::string_view status) {
  if (status.empty()) {
    return ProcessState::unknown;
  }
  // The kernel turns a signal that will end the process into a pending SIGKILL, unless it will dump
  // core. Once the process is exiting, only the original is left pending.
  const std::uint64_t pending =
      signal_set(status, "\nSigPnd:\t") | signal_set(status, "\nShdPnd:\t");
  const std::uint64_t requests = pending & ~signal_set(status, "\nSigBlk:\t") & kStopRequests;
  if ((pending & bit(SIGKILL)) != 0) {
    return ProcessState::killed;
  }
  if (is_exiting(status)) {
    return requests != 0 ? ProcessState::killed : ProcessState::exiting;
  }
  // A debugger may suppress any of these signals.
  const bool traced = number_after(status, "\nTracerPid:\t", 10) != 0;
  const std::uint64_t survived =
      signal_set(status, "\nSigCgt:\t") | signal_set(status, "\nSigIgn:\t");
  return (requests & ~survived) != 0 && !traced ? ProcessState::killed : ProcessState::waiting;
}

ProcessState read_process_state(pid_t thread) { return parse_process_state(read_status(thread)); }

pid_t read_process_id(pid_t thread) {
  return static_cast<pid_t>(number_after(read_status(thread), "\nTgid:\t", 10));
}

std::optional<std::vector<std::uint32_t>> parse_groups(std::string_view status, uid_t uid) {
  if (std::ranges::count(numbers_after(status, "\nUid:"), uid) == 0) {
    return std::nullopt;
  }
  return numbers_after(status, "\nGroups:");
}

std::optional<std::vector<std::uint32_t>> read_groups(pid_t thread, uid_t uid) {
  return thread == 0 ? std::nullopt : parse_groups(read_status(thread), uid);
}

bool should_interrupt(const BlockedThread& waiter) noexcept {
  if (waiter.expects_eintr && waiter.signalled && waiter.waited >= kLockGrace) {
    return true;
  }
  switch (waiter.state) {
    case ProcessState::killed:
      return true;
    case ProcessState::exiting:
      return std::min(waiter.waited, waiter.server_silent) >= kExitGrace;
    case ProcessState::unknown:
      return waiter.signalled &&
             std::min(waiter.waited, waiter.server_silent) >= kUnknownSignalGrace;
    case ProcessState::waiting:
      break;
  }
  return false;
}

}  // namespace rpcrdma::mount
