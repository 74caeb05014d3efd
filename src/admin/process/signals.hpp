// src/admin/process holds what concerns a program's process as a whole: signals, the heap and its
// own credentials. It runs on the main thread's loop, and calls only the library's public interface
// and src/support.
#pragma once

#include <csignal>
#include <initializer_list>
#include <memory>

#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/function.hpp"
#include "rpcrdma/result.hpp"
#include "support/unique_fd.hpp"

namespace rpcrdma::control {

/// Turns signals into calls on the loop, for as long as it lives.
class SignalWatch {
 public:
  /// Blocks the signals in this thread permanently. Call it on the main thread; background threads
  /// already block all signals. `on_signal` may destroy the watch.
  static Result<std::unique_ptr<SignalWatch>> create(EventLoop& loop,
                                                     std::initializer_list<int> signals,
                                                     Function<void(int signal)> on_signal);

 private:
  SignalWatch() = default;

  UniqueFd descriptor_;
  EventLoop::Watch watch_;
};

}  // namespace rpcrdma::control
