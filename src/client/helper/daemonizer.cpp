#include "client/helper/daemonizer.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>

#include "client/helper/exit_code.hpp"
#include "support/errors.hpp"

namespace rpcrdma::mount {

Result<Daemonizer> Daemonizer::fork(std::array<int, 2> kept) {
  // A mount outlives its caller, so it must not hold the caller's pipes, locks or files open.
  const int last_kept = std::max({kept[0], kept[1], STDERR_FILENO});
  for (int descriptor = STDERR_FILENO + 1; descriptor < last_kept; ++descriptor) {
    if (std::ranges::count(kept, descriptor) == 0) {
      ::close(descriptor);
    }
  }
  ::closefrom(last_kept + 1);
  // Fill any closed standard descriptor, so that none of our own gets a number that detach()
  // replaces.
  for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; ++standard) {
    if (::fcntl(standard, F_GETFD) < 0 && ::open("/dev/null", O_RDWR) < 0) {
      return errno_error(errno, "cannot open /dev/null");
    }
  }
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) {
    return errno_error(errno, "cannot make a pipe");
  }
  UniqueFd reader(ends[0]);
  UniqueFd writer(ends[1]);
  Daemonizer daemonizer;
  daemonizer.child_ = ::fork();
  if (daemonizer.child_ < 0) {
    return errno_error(errno, "cannot start the client process");
  }
  daemonizer.pipe_ = std::move(daemonizer.is_parent() ? reader : writer);
  if (!daemonizer.is_parent()) {
    // If the parent is killed, as by a timeout, the child must not mount later.
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
  }
  return daemonizer;
}

int Daemonizer::wait_for_child() {
  char ready = 0;
  if (TEMP_FAILURE_RETRY(::read(pipe_.get(), &ready, 1)) == 1) {
    return kExitSuccess;
  }
  int status = 0;
  if (TEMP_FAILURE_RETRY(::waitpid(child_, &status, 0)) == child_ && WIFEXITED(status)) {
    return WEXITSTATUS(status);
  }
  print_message("the client process died before it had mounted");
  return kExitSystemError;
}

void Daemonizer::detach() {
  if (!pipe_) {
    return;
  }
  ::prctl(PR_SET_PDEATHSIG, 0);
  leave_terminal();
  [[maybe_unused]] const ssize_t notified = ::write(pipe_.get(), "", 1);
  pipe_.reset();
}

void leave_terminal() {
  (void)std::signal(SIGHUP, SIG_IGN);
  ::setsid();
  (void)std::fflush(nullptr);
  [[maybe_unused]] const int moved = ::chdir("/");
  const UniqueFd null(::open("/dev/null", O_RDWR | O_CLOEXEC));
  for (int standard = STDIN_FILENO; standard <= STDERR_FILENO; ++standard) {
    ::dup2(null.get(), standard);
  }
}

bool outlives_terminal() {
  struct sigaction action{};
  return ::sigaction(SIGHUP, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace rpcrdma::mount
