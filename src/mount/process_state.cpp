#include "mount/process_state.hpp"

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

constexpr Duration kSignalGrace = std::chrono::seconds(1);

/// An exiting process hears no error and its data stays queued, so waiting serves only the reader
/// on another machine who comes next. That is worth a server's restart, but not a hang.
constexpr Duration kExitGrace = std::chrono::seconds(10);

/// The kernel's PF_EXITING and PF_SIGNALED, in the ninth field of stat (proc(5)).
constexpr std::uint64_t kExiting = 0x4;
constexpr std::uint64_t kKilledBySignal = 0x400;
constexpr int kFlagsField = 9;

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

std::uint64_t task_flags(std::string_view stat) {
  // The second field is a name in parentheses, and may hold any character.
  std::size_t start = stat.rfind(')');
  for (int field = 2; field < kFlagsField && start < stat.size(); ++field) {
    start = std::min(stat.find(' ', start), stat.size()) + 1;
  }
  return number_at(stat, start, 10);
}

std::string read_proc(pid_t thread, std::string_view name) {
  const UniqueFd file(
      ::open(fmt::format("/proc/{0}/task/{0}/{1}", thread, name).c_str(), O_RDONLY | O_CLOEXEC));
  std::string text;
  std::array<char, 4096> block{};
  ssize_t size = 0;
  while (file && (size = ::read(file.get(), block.data(), block.size())) > 0) {
    text.append(block.data(), static_cast<std::size_t>(size));
  }
  return text;
}

}  // namespace

ProcessState parse_process_state(std::string_view status, std::string_view stat) {
  if (status.empty() || stat.empty()) {
    return ProcessState::unknown;
  }
  // The kernel turns any signal that will end the process into a pending SIGKILL.
  const std::uint64_t pending =
      signal_set(status, "\nSigPnd:\t") | signal_set(status, "\nShdPnd:\t");
  const std::uint64_t flags = task_flags(stat);
  if ((pending & bit(SIGKILL)) != 0 ||
      ((flags & kKilledBySignal) != 0 && (pending & kStopRequests) != 0)) {
    return ProcessState::killed;
  }
  if ((flags & kExiting) != 0) {
    return ProcessState::exiting;
  }
  const bool asked = (pending & ~signal_set(status, "\nSigBlk:\t") & kStopRequests) != 0;
  return asked ? ProcessState::asked_to_stop : ProcessState::waiting;
}

ProcessState read_process_state(pid_t thread) {
  return parse_process_state(read_proc(thread, "status"), read_proc(thread, "stat"));
}

pid_t read_process_id(pid_t thread) {
  return static_cast<pid_t>(number_after(read_proc(thread, "status"), "\nTgid:\t", 10));
}

bool should_release(const Waiter& waiter) noexcept {
  switch (waiter.state) {
    case ProcessState::killed:
      return true;
    case ProcessState::exiting:
      return std::min(waiter.waited, waiter.server_silent) >= kExitGrace;
    case ProcessState::asked_to_stop:
    case ProcessState::unknown:
      return waiter.signalled && waiter.waited >= kSignalGrace;
    case ProcessState::waiting:
      break;
  }
  return false;
}

}  // namespace rpcrdma::mount
