#include "admin/ctl/client_command.hpp"

#include <fmt/core.h>

#include <csignal>

#include "admin/process/signals.hpp"
#include "support/errors.hpp"
#include "support/quantities.hpp"

namespace rpcrdma::ctl {

Exit drive(const Function<Exit(diagnosis::Driver&)>& work) {
  const Result<std::unique_ptr<EventLoop>> loop = EventLoop::create();
  if (!loop) {
    return fail(loop.error().message);
  }
  diagnosis::Driver driver(**loop);
  // SIGPIPE too: a reader that leaves, as `head` does, must not strand a scratch file.
  const auto signals = control::SignalWatch::create(**loop, {SIGINT, SIGTERM, SIGPIPE},
                                                    [&driver](int) { driver.interrupt(); });
  return signals ? work(driver) : fail(signals.error().message);
}

Result<Duration> seconds_option(std::string_view name, const Syntax::Word& word, Duration usual) {
  const std::optional<Duration> time = word ? parse_seconds(*word) : usual;
  if (!time || *time == Duration::zero()) {
    return invalid_argument(
        fmt::format("bad {} '{}': give seconds above 0, such as 2.5", name, word.value_or("")));
  }
  return *time;
}

void SessionFlags::declare(Syntax& syntax) {
  syntax.option("--timeout", "SECONDS", timeout_, "How long to wait for each answer (10)");
  syntax.option("--memreg", "METHOD", memreg_, "auto, windows, pool or register, as for a mount");
}

Result<diagnosis::SessionOptions> SessionFlags::options() const {
  const auto patience = seconds_option("timeout", timeout_, diagnosis::SessionOptions().patience);
  if (!patience) {
    return patience.error();
  }
  const auto method = parse_memory_registration(memreg_.value_or("auto"));
  if (!method) {
    return invalid_argument("bad memreg '" + *memreg_ + "': give auto, windows, pool or register");
  }
  return diagnosis::SessionOptions{*patience, *method};
}

}  // namespace rpcrdma::ctl
