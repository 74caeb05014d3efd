#pragma once

#include <cstdint>
#include <utility>

#include "rpc/call_statistics.hpp"
#include "rpcrdma/call.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::rpc {

class Connection;

/// A call from when it is made until nothing more can come of it.
struct PendingCall {
  PendingCall(Scheduler& scheduler, Call made, ReplyHandler handler)
      : clock(scheduler),
        call(std::move(made)),
        on_reply(std::move(handler)),
        expiry(scheduler),
        patience(scheduler) {}

  /// Whether it is still to be sent again after its caller has stopped waiting.
  bool must_go_on() const { return sends > 0 && call.on_settled; }

  void tell_caller(Result<Reply> outcome) {
    tally.end(outcome ? std::optional(outcome->results.size()) : std::nullopt, clock.now());
    if (const ReplyHandler handler = std::move(on_reply)) {
      handler(std::move(outcome));
    }
  }

  void end(Result<Reply> outcome) {
    tell_caller(std::move(outcome));
    if (const Task on_settled = std::move(call.on_settled)) {
      on_settled();
    }
  }

  const Scheduler& clock;
  Call call;
  std::uint32_t xid = 0;
  Tally tally;
  ReplyHandler on_reply;          ///< Empty once the caller has been told.
  Connection* carrier = nullptr;  ///< Set while it is in flight.
  std::uint32_t sends = 0;
  std::uint32_t timeouts = 0;
  TimePoint strays_gone_at;   ///< Until then, a copy sent on a lost connection may still arrive.
  bool is_greeting = false;   ///< The client made it for itself.
  bool is_abandoned = false;  ///< Its caller has been told of an error, or is about to be.
  Timer expiry;               ///< Ends the caller's wait.
  Timer patience;             ///< Ends the connection that it is in flight on.
};

}  // namespace rpcrdma::rpc
