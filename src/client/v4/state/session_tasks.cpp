// What a Session does for its users besides their calls.

#include "client/v4/state/session.hpp"

namespace rpcrdma::client::v4 {

Async<void> Session::pause(Interruption* interruption, Duration delay) {
  if (!stopped_) {
    co_await stopping_.wait(interruption, delay);
  }
}

void Session::in_background(Function<Async<void>(const Caller&)> work) {
  if (!stopped_) {
    background_.spawn(run_task(std::move(work)));
  }
}

Async<void> Session::run_task(Function<Async<void>(const Caller&)> work) {
  Interruption interruption;
  const Caller caller{.credentials = settings_.mounter, .interruption = &interruption};
  background_stops_.insert(&interruption);
  co_await work(caller);
  background_stops_.erase(&interruption);
}

void Session::note_grace() {
  if (std::exchange(grace_logged_in_, epoch_) != epoch_) {
    log({.level = LogLevel::warn,
         .event = "server_grace",
         .message = "the server has restarted, and holds some calls back until its other clients "
                    "have reclaimed their locks; waiting"});
  }
}

void Session::log(LogRecord record) const {
  if (settings_.logger) {
    settings_.logger->write(std::move(record));
  }
}

}  // namespace rpcrdma::client::v4
