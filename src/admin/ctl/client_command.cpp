#include "admin/ctl/client_command.hpp"

#include <fmt/core.h>

#include <csignal>

#include "admin/process/signals.hpp"
#include "support/errors.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::ctl {

ExitCode run_interruptible(const Function<ExitCode(diagnosis::LoopRunner&)>& work) {
  const Result<std::unique_ptr<EventLoop>> loop = EventLoop::create();
  if (!loop) {
    return fail(loop.error().message);
  }
  diagnosis::LoopRunner runner(**loop);
  // SIGPIPE too, so that the scratch file is removed when a reader such as `head` exits early.
  const auto signals = control::SignalWatch::create(**loop, {SIGINT, SIGTERM, SIGPIPE},
                                                    [&runner](int) { runner.interrupt(); });
  return signals ? work(runner) : fail(signals.error().message);
}

Result<Duration> seconds_option(std::string_view name, const CommandSyntax::Value& value,
                                Duration default_value) {
  const std::optional<Duration> time = value ? parse_seconds(*value) : default_value;
  if (!time || *time == Duration::zero()) {
    return invalid_argument(
        fmt::format("bad {} '{}': give seconds above 0, such as 2.5", name, value.value_or("")));
  }
  return *time;
}

void ConnectionFlags::declare(CommandSyntax& syntax) {
  syntax.option("--timeout", "SECONDS", timeout_, "How long to wait for each answer (10)");
  syntax.option("--memreg", "METHOD", memreg_, "auto, windows, pool or register, as for a mount");
}

Result<diagnosis::SyncClientOptions> ConnectionFlags::options() const {
  const auto timeout = seconds_option("timeout", timeout_, diagnosis::SyncClientOptions().timeout);
  if (!timeout) {
    return timeout.error();
  }
  const auto method = parse_memory_registration(memreg_.value_or("auto"));
  if (!method) {
    return invalid_argument("bad memreg '" + *memreg_ + "': give auto, windows, pool or register");
  }
  return diagnosis::SyncClientOptions{*timeout, *method};
}

}  // namespace rpcrdma::ctl
