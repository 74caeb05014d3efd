#pragma once

#include <string>
#include <string_view>

#include "rpcrdma/event_loop.hpp"
#include "rpcrdma/function.hpp"

namespace rpcrdma::rpcrdmad {

/// Whether a service manager started this process, and waits to hear from it.
bool is_supervised();

/// Whether standard error is connected to systemd's journal.
bool errors_go_to_journal();

/// These write one line to standard error, for what happens before the log is open.
void print_error(std::string_view message);
void print_warning(std::string_view message);

/// Reports this process's state to the service manager; see sd_notify(3). Without one it does
/// nothing.
///
/// The constructor reports that the server is ready. From then on a timer on the loop feeds the
/// watchdog, so a loop that is stuck starves it. A worker that is stuck in a file system does not:
/// a restart would not free it, and would interrupt the other exports.
class SystemdNotifier {
 public:
  /// `describe` gives the line that `systemctl status` shows.
  SystemdNotifier(EventLoop& loop, Function<std::string()> describe);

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
