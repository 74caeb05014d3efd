#include "admin/process/signals.hpp"

#include <sys/signalfd.h>

#include "support/errors.hpp"

namespace rpcrdma::control {

Result<std::unique_ptr<SignalWatch>> SignalWatch::create(EventLoop& loop,
                                                         std::initializer_list<int> signals,
                                                         Function<void(int signal)> on_signal) {
  sigset_t set;
  ::sigemptyset(&set);
  for (const int signal : signals) {
    ::sigaddset(&set, signal);
  }
  std::unique_ptr<SignalWatch> self(new SignalWatch);
  self->descriptor_.reset(::signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!self->descriptor_) {
    return errno_error(errno, "cannot watch for signals");
  }
  const int descriptor = self->descriptor_.get();
  auto watch = loop.watch(descriptor, {.readable = true},
                          [descriptor, on_signal = std::move(on_signal)](Readiness) {
                            signalfd_siginfo info{};
                            if (::read(descriptor, &info, sizeof info) == sizeof info) {
                              on_signal(static_cast<int>(info.ssi_signo));
                            }
                          });
  if (!watch) {
    return watch.error();
  }
  self->watch_ = std::move(*watch);
  ::pthread_sigmask(SIG_BLOCK, &set, nullptr);
  return self;
}

}  // namespace rpcrdma::control
