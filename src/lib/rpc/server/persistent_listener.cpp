#include "lib/rpc/server/persistent_listener.hpp"

#include <fmt/core.h>

namespace rpcrdma::rpc {
namespace {

constexpr Duration kRetryPeriod = std::chrono::milliseconds(500);

}  // namespace

PersistentListener::PersistentListener(Scheduler& scheduler, transport::ChannelFactory& factory,
                                       ConnectionLog& log, Url url, Address address,
                                       Receiver receiver)
    : factory_(factory),
      log_(log),
      address_(address),
      receiver_(std::move(receiver)),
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
  fabric::ListenerEvents<transport::Channel> events{
      .on_connection = [this](auto channel) { receiver_.on_connection(std::move(channel)); },
      .on_lost = [this](const Fault& fault) { retry_after(fault, LogLevel::warn); },
      .on_refused =
          [this](const Address& peer, const Fault& fault) {
            log_.accept_failed(
                {.transport = status_.url.transport, .peer = peer, .local = address_}, fault);
          }};
  if (receiver_.on_detached) {
    events.on_detached = [this](auto connection) { receiver_.on_detached(std::move(connection)); };
  }
  auto listener = factory_.listen(address_, std::move(events));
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
