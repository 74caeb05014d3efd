#pragma once

#include <algorithm>
#include <boost/intrusive/unordered_set_hook.hpp>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "lib/rpc/call_statistics.hpp"
#include "lib/rpc/multipath/connection_identity.hpp"
#include "lib/rpc/rpc_message.hpp"
#include "rpcrdma/client.hpp"
#include "rpcrdma/scheduler.hpp"

namespace rpcrdma::rpc {

class Path;
struct PendingCall;

/// Tags the hook by which a call is in a queue, or in flight on a path.
struct CallPlace;
using CallQueue = IntrusiveList<PendingCall, CallPlace>;

/// How much a call loads its path: the bytes that it may move, and something for being a call.
inline std::size_t weight_of(const Call& call) {
  constexpr std::size_t kOverhead = 4096;
  return kOverhead + call.arguments.size() + std::min(call.max_results_size, kMaxMessageSize) +
         std::min(call.max_bulk_size, kMaxMessageSize);
}

constexpr bool is_bulk(std::size_t weight) { return weight >= std::size_t{32} * 1024; }

/// The wait for a reply after `timeouts` earlier ones: linear backoff, as nfs(5) has it for TCP.
inline Duration reply_timeout_after(const ClientOptions& options, std::uint32_t timeouts) {
  constexpr Duration kLongest = std::chrono::minutes(10);
  const Duration step = options.reply_timeout;
  if (timeouts == 0) {
    return step;
  }
  return step >= kLongest / (std::int64_t{timeouts} + 1) ? std::max(step, kLongest)
                                                         : step * (timeouts + 1);
}

/// The connection on which a call was last in flight when it closed. The server may have run the
/// call, or may yet.
struct LastLoss {
  Path* path = nullptr;
  ConnectionIdentity identity;
};

using XidHook = boost::intrusive::unordered_set_base_hook<
    boost::intrusive::link_mode<boost::intrusive::normal_link>>;

/// A call from when it is made until nothing more can come of it. It never moves: its queue, its
/// path and its channel all point to it.
struct PendingCall final : EncodedCall,
                           ListHook<PendingCall>,
                           ListHook<CallPlace>,
                           XidHook,
                           detail::Recycled {
  PendingCall(transport::CallOwner& client, Scheduler& scheduler, Call&& made,
              ReplyHandler&& handler)
      : EncodedCall(&client, 0),
        call(std::move(made)),
        on_reply(std::move(handler)),
        expiry(scheduler) {}

  /// Whether the call is still retransmitted after its caller has stopped waiting.
  bool must_retransmit() const { return transmissions > 0 && call.on_settled; }

  /// Whether this is the retransmission of a non-idempotent call, which may go out only where the
  /// server's DRC will recognise it.
  bool needs_drc() const { return last_loss && !call.may_move; }

  bool was_lost_on(const Path& path) const { return last_loss && last_loss->path == &path; }

  /// `outcome` is a Reply or an Error.
  template <typename Outcome>
  void notify_caller(Outcome&& outcome, TimePoint now) {
    call_timer.end(result_bytes_of(outcome), now);
    if (const ReplyHandler handler = std::move(on_reply)) {
      handler(std::forward<Outcome>(outcome));
    }
  }

  void settle() {
    if (const Task on_settled = std::move(call.on_settled)) {
      on_settled();
    }
  }

  static std::optional<std::size_t> result_bytes_of(const Reply& answer) {
    return answer.results.size();
  }
  static std::optional<std::size_t> result_bytes_of(const Error& /*error*/) { return std::nullopt; }

  Call call;
  CallId id = 0;  ///< Ids rise, so they give the order of calling.
  CallTimer call_timer;
  ReplyHandler on_reply;       ///< Empty once the caller has been told.
  CallQueue* queue = nullptr;  ///< Set while the call is queued.
  Path* sent_on = nullptr;     ///< Set while it is in flight.
  TimePoint reply_due;         ///< While it is in flight: when its reply timeout ends.
  std::size_t weight = 0;      ///< weight_of() it when it was last sent on one of several paths.
  std::unique_ptr<LastLoss> last_loss;
  std::uint32_t transmissions = 0;
  std::uint32_t timeouts = 0;
  TimePoint
      delayed_copies_gone_at;  ///< Until then, a copy sent on a lost connection may still arrive.
  bool is_internal = false;    ///< The library made the call for itself.
  bool is_abandoned = false;   ///< Its caller has been told of an error, or is about to be.
  Timer expiry;                ///< Ends the caller's wait.
};

}  // namespace rpcrdma::rpc
