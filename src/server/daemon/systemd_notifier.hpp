#pragma once

#include <string>

#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/function.hpp"

namespace rpcrdma::rpcrdmad {

/// Whether a service manager started this process, and waits to hear from it.
bool is_supervised();

/// Whether standard error is connected to systemd's journal.
bool errors_go_to_journal();

/// What the service manager hears of this process; see sd_notify(3). Without one it does nothing.
///
/// Making it says that the server is ready. From then on a timer on the loop feeds the watchdog, so
/// a loop that is stuck starves it. A worker that is stuck in a file system does not: a restart
/// would not free it, and would interrupt the other exports.
class Supervisor {
 public:
  /// `describe` gives the line that `systemctl status` shows.
  Supervisor(EventLoop& loop, Function<std::string()> describe);

  void stopping();

 private:
  void report(std::string message);

  Function<std::string()> describe_;
  std::string description_;  ///< As last sent.
  Duration period_;
  bool watched_ = false;
  Timer timer_;
};

}  // namespace rpcrdma::rpcrdmad
