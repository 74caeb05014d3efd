#include "lib/rpc/server/persistent_listener.hpp"

#include <fmt/core.h>

namespace rpcrdma::rpc {
namespace {

constexpr Duration kRetryPeriod = std::chrono::milliseconds(500);

}  // namespace

PersistentListener::PersistentListener(Scheduler& scheduler, transport::ChannelFactory& factory,
                                       ConnectionLog& log, Url url, Address address,
                                       OnChannel on_channel)
    : factory_(factory),
      log_(log),
      address_(address),
      on_channel_(std::move(on_channel)),
      status_{.url = std::move(url)},
      retry_(scheduler) {}

Result<void> PersistentListener::start() {
  const Result<void, Fault> outcome = try_to_listen();
  if (outcome) {
    return {};
  }
  const Fault& fault = outcome.error();
  if (fault.reason != Reason::no_device && fault.reason != Reason::no_address &&
      fault.number != EADDRNOTAVAIL) {
    return Error{ErrorCode::system, fault.number,
                 fmt::format("cannot listen on {}: {}", status_.url.to_string(), fault.detail)};
  }
  retry_after(fault, LogLevel::info);
  return {};
}

Result<void, Fault> PersistentListener::try_to_listen() {
  listener_.reset();
  auto listener = factory_.listen(
      address_,
      {.on_connection =
           [this](std::unique_ptr<transport::Channel> channel) { on_channel_(std::move(channel)); },
       .on_lost = [this](const Fault& fault) { retry_after(fault, LogLevel::warn); },
       .on_refused =
           [this](const Address& peer, const Fault& fault) {
             log_.accept_failed(
                 {.transport = status_.url.transport, .peer = peer, .local = address_}, fault);
           }});
  if (!listener) {
    return listener.error();
  }
  listener_ = std::move(*listener);
  // Clients know the port now, so a listener that was given a free one must get the same again.
  address_ = address_.with_port(listener_->address().port());
  status_.url.port = address_.port();
  status_.listening = true;
  status_.problem.clear();
  log_.listening(status_.url);
  return {};
}

void PersistentListener::retry_after(const Fault& fault, LogLevel level) {
  const bool was_listening = std::exchange(status_.listening, false);
  if (std::exchange(status_.problem, fault.detail) != fault.detail) {
    log_.listen_failed(status_.url, fault, level);
  }
  // A lost listener goes at once: the kernel cannot finish removing a device until it has.
  retry_.start(was_listening ? Duration() : kRetryPeriod, [this] {
    if (const Result<void, Fault> outcome = try_to_listen(); !outcome) {
      retry_after(outcome.error(), LogLevel::warn);
    }
  });
}

}  // namespace rpcrdma::rpc
