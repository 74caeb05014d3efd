#include <fmt/core.h>

#include "lib/rpc/server/dispatcher.hpp"
#include "rpcrdma/program.hpp"
#include "support/invariant.hpp"
#include "support/wording.hpp"

namespace rpcrdma {
namespace {

using State = std::unique_ptr<detail::RequestState>;

/// With `needs_header`, `reply` is only the results.
void deliver(State&& state, Message&& reply, bool needs_header,
             std::optional<std::size_t> result_bytes) {
  const rpc::Caller& caller = *state->caller;
  if (caller.dispatcher_lifetime.expired()) {
    state.reset();
  } else {
    const rpc::SuccessHeader header = rpc::encode_success(state->call.xid);
    caller.dispatcher.complete(
        std::move(state),
        {std::span(header).first(needs_header ? header.size() : 0), std::move(reply)},
        result_bytes);
  }
}

[[gnu::noinline]] void deliver_later(State&& state, Message&& reply, bool needs_header,
                                     std::optional<std::size_t> result_bytes) {
  // A copy, since the loop may free the request, and with it the mailbox, before post() returns.
  const std::shared_ptr<Mailbox> mailbox = state->caller->mailbox;
  mailbox->post([request = std::move(state), message = std::move(reply), needs_header,
                 result_bytes]() mutable {
    deliver(std::move(request), std::move(message), needs_header, result_bytes);
  });
}

/// Leaves `state` null.
void answer(State&& state, Message&& reply, bool needs_header,
            std::optional<std::size_t> result_bytes) {
  // The call's memory is given back now, and not when the loop gets round to the reply.
  clear(state->call.arguments);
  state->call.header = {};
  state->bulk_room = {};
  if (state->caller->scheduler.on_owner_thread()) {
    deliver(std::move(state), std::move(reply), needs_header, result_bytes);
  } else {
    deliver_later(std::move(state), std::move(reply), needs_header, result_bytes);
  }
}

}  // namespace

Request::Request(State state) noexcept : state_(std::move(state)) {}

Request::Request(Request&& other) noexcept = default;

Request& Request::operator=(Request&& other) noexcept {
  Request taken(std::move(other));
  std::swap(state_, taken.state_);
  return *this;
}

Request::~Request() {
  if (state_) {
    refuse(Refusal::server_fault);
  }
}

std::uint32_t Request::credits() const noexcept { return state_->credits; }

TimePoint Request::arrived_by() const noexcept { return state_->arrived_by; }

std::uint32_t Request::program() const noexcept { return state_->call.program; }

std::uint32_t Request::version() const noexcept { return state_->call.version; }

std::uint32_t Request::procedure() const noexcept { return state_->call.procedure; }

const std::optional<Credentials>& Request::credentials() const noexcept {
  return state_->call.credentials;
}

std::string_view Request::machine_name() const noexcept { return state_->call.machine_name; }

const Message& Request::arguments() const noexcept { return state_->call.arguments; }

ConnectionId Request::connection() const noexcept { return state_->caller->origin.connection; }

Transport Request::transport() const noexcept { return state_->caller->origin.transport; }

const Address& Request::peer() const noexcept { return state_->caller->origin.peer; }

Buffer Request::bulk_buffer(std::size_t size) {
  if (size > state_->bulk_room.size()) {
    return Buffer::allocate(size);
  }
  state_->bulk_room.narrow(0, size);
  return std::move(state_->bulk_room);
}

void Request::reply(Message results) {
  invariant(state_ != nullptr, "a request is answered once");
  const std::size_t result_bytes = results.size();
  if (const std::size_t size = sizeof(rpc::SuccessHeader) + result_bytes; size > kMaxMessageSize) {
    state_->problem = fmt::format("its reply is {} and the limit is {}", format_bytes(size),
                                  format_bytes(kMaxMessageSize));
    refuse(Refusal::server_fault);
    return;
  }
  const std::optional<rpc::DrcReservation>& drc_reservation = state_->drc_reservation;
  if (!drc_reservation) {
    answer(std::move(state_), std::move(results), true, result_bytes);
    return;
  }
  Message whole = prepend(rpc::encode_success(state_->call.xid), std::exchange(results, {}));
  // The DRC journal is written here and not on the loop, to keep the gap between a call's effect
  // and its record short. A refusal is not recorded, since a server that is stopping also refuses
  // the calls that it drops.
  if (drc_reservation->journal != nullptr) {
    drc_reservation->journal->record(drc_reservation->index, drc_reservation->key, whole,
                                     connection(), drc_reservation->began);
  }
  answer(std::move(state_), std::move(whole), false, result_bytes);
}

void Request::refuse(Refusal refusal) {
  invariant(state_ != nullptr, "a request is answered once");
  Message whole{.stream = rpc::encode_refusal(state_->call.xid, refusal)};
  answer(std::move(state_), std::move(whole), false, std::nullopt);
}

void Request::refuse(const Error& error) {
  invariant(state_ != nullptr, "a request is answered once");
  Message whole{.stream = rpc::encode_refusal(state_->call.xid, error)};
  answer(std::move(state_), std::move(whole), false, std::nullopt);
}

}  // namespace rpcrdma
