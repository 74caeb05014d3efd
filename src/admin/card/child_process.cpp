#include "admin/card/child_process.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "admin/doctor/sync_client.hpp"
#include "support/errors.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::diagnosis {
namespace {

/// An exception ends the child here, so that it never unwinds into the parent's code.
[[noreturn]] void be_child(const Function<void(const LineSink&)>& work, Duration timeout,
                           int pipe) noexcept {
  // A reader of our output must see its end even if this process can never exit.
  ::dup2(UniqueFd(::open("/dev/null", O_WRONLY | O_CLOEXEC)).get(), STDOUT_FILENO);
  // If the parent is killed, SIGTERM lets the work clean up, and the alarm ends it if it is stuck.
  ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  const auto last_resort =
      static_cast<unsigned>(2 * std::chrono::ceil<std::chrono::seconds>(timeout).count());
  ::alarm(last_resort);
  work([&](std::string_view line) {
    ::alarm(last_resort);
    ::dprintf(pipe, "%.*s\n", static_cast<int>(line.size()), line.data());
  });
  ::_exit(EXIT_SUCCESS);
}

/// False if the pipe fell silent before its end.
bool relay_lines(int pipe, Duration timeout, const LineSink& on_line) {
  const auto milliseconds =
      static_cast<int>(std::min<std::int64_t>(timeout / std::chrono::milliseconds(1), INT_MAX));
  std::string text;
  for (;;) {
    pollfd readable{.fd = pipe, .events = POLLIN};
    if (::poll(&readable, 1, milliseconds) <= 0) {
      return false;
    }
    std::array<char, 4096> bytes{};
    const ssize_t size = ::read(pipe, bytes.data(), bytes.size());
    if (size <= 0) {
      return true;
    }
    text.append(bytes.data(), static_cast<std::size_t>(size));
    for (auto end = text.find('\n'); end != std::string::npos; end = text.find('\n')) {
      on_line(std::string_view(text).substr(0, end));
      text.erase(0, end + 1);
    }
  }
}

/// A process that has closed its pipe can still block as the kernel releases its devices.
std::optional<int> await_exit(pid_t child, Duration timeout) {
  const TimePoint deadline = std::chrono::steady_clock::now() + timeout;
  int status = 0;
  while (::waitpid(child, &status, WNOHANG) == 0) {
    if (std::chrono::steady_clock::now() >= deadline) {
      return std::nullopt;
    }
    ::poll(nullptr, 0, 2);
  }
  return status;
}

}  // namespace

Result<void> run_in_child(const Function<void(const LineSink&)>& work, Duration timeout,
                          const LineSink& on_line) {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    return errno_error(errno, "cannot make a pipe");
  }
  UniqueFd reading(ends[0]);
  UniqueFd writing(ends[1]);
  (void)std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child < 0) {
    return errno_error(errno, "cannot start a process");
  }
  if (child == 0) {
    reading.reset();
    be_child(work, timeout, writing.get());
  }
  writing.reset();
  const std::optional<int> status =
      relay_lines(reading.get(), timeout, on_line) ? await_exit(child, timeout) : std::nullopt;
  if (!status) {
    ::kill(child, SIGKILL);
    return Error{ErrorCode::timed_out, ETIMEDOUT, "made no progress for " + in_seconds(timeout)};
  }
  if (*status != 0) {
    return Error{ErrorCode::system, EIO,
                 WIFSIGNALED(*status) ? fmt::format("died of signal {}", WTERMSIG(*status))
                                      : fmt::format("exited with {}", WEXITSTATUS(*status))};
  }
  return {};
}

}  // namespace rpcrdma::diagnosis
