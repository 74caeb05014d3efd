#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <set>
#include <utility>

#include "lib/rpc/call_statistics.hpp"
#include "lib/rpc/multipath/connection_identity.hpp"
#include "rpcrdma/client.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::rpc {

class Path;

/// Ids rise, so a queue is in the order of calling, and replays keep that.
using CallQueue = std::set<CallId>;

/// How much a call loads its path: the bytes that it may move, and something for being a call.
inline std::size_t weight_of(const Call& call) {
  constexpr std::size_t kOverhead = 4096;
  return kOverhead + call.arguments.size() + std::min(call.max_results_size, kMaxMessageSize) +
         std::min(call.max_bulk_size, kMaxMessageSize);
}

constexpr bool is_bulk(std::size_t weight) { return weight >= std::size_t{32} * 1024; }

/// The wait for a reply after `timeouts` earlier ones: linear backoff, as nfs(5) has it for TCP.
inline Duration reply_wait(const ClientOptions& options, std::uint32_t timeouts) {
  constexpr Duration kLongest = std::chrono::minutes(10);
  const Duration step = options.reply_timeout;
  return step >= kLongest / (std::int64_t{timeouts} + 1) ? std::max(step, kLongest)
                                                         : step * (timeouts + 1);
}

/// Where a call was last lost. The server may have run it, or may yet.
struct Doubt {
  Path* path = nullptr;
  Route route;
};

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

  /// Whether it may go out only where the server's reply cache will know it.
  bool must_be_known() const { return doubt && !call.may_move; }

  bool was_lost_on(const Path& path) const { return doubt && doubt->path == &path; }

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
  ReplyHandler on_reply;       ///< Empty once the caller has been told.
  CallQueue* queue = nullptr;  ///< Set while it is in one.
  Path* carrier = nullptr;     ///< Set while it is in flight.
  std::size_t weight = 0;      ///< As it was last sent.
  std::unique_ptr<Doubt> doubt;
  std::uint32_t sends = 0;
  std::uint32_t timeouts = 0;
  TimePoint strays_gone_at;   ///< Until then, a copy sent on a lost connection may still arrive.
  bool is_own = false;        ///< The client made it for itself.
  bool is_abandoned = false;  ///< Its caller has been told of an error, or is about to be.
  Timer expiry;               ///< Ends the caller's wait.
  Timer patience;             ///< Ends the connection that it is in flight on.
};

}  // namespace rpcrdma::rpc
