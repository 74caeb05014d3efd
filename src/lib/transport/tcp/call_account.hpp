#pragma once

#include <cstddef>

#include "lib/base/recycling.hpp"
#include "lib/transport/channel.hpp"
#include "lib/transport/memory/quotas.hpp"

namespace rpcrdma::transport {

/// What the calls of one stream hold of their server's memory, from first byte to last.
///
/// Nothing on a stream says how large a reply will be, so each call is charged at least a full READ
/// until it is answered. That charge lapses for a call that runs for long, so that blocked calls
/// keep no others out.
class CallAccount {
 public:
  CallAccount(QuotaTable& quotas, const Address& peer, QuotaTable::Quota::Events events)
      : quota_(quotas, peer, std::move(events)) {}

  /// Whether the next call, of at most `size`, may be read to its end and run. Asking again for the
  /// same call is free. After a refusal, the quota's `on_turn` says when to ask.
  bool admits(std::size_t size);

  /// The record that was admitted turned out to be no call.
  void withdraw();

  /// The call that was admitted starts to run.
  void begin(RequestId request_id, std::size_t size);
  void end(RequestId request_id);

  /// A short reply may be a slice of a large buffer, which matters once it has to wait.
  void set_replies(std::size_t count, std::size_t bytes, bool are_waiting);

  /// Calls that were already running at the previous lapse() are from now on charged only their own
  /// size.
  void lapse();
  void stop() { quota_.stop(); }

 private:
  struct Running {
    std::size_t size = 0;
    std::size_t charge = 0;
  };

  void report() { quota_.hold(for_next_ + for_running_ + for_replies_); }

  QuotaTable::Quota quota_;
  RecycledMap<RequestId, Running> running_;
  RequestId first_fresh_ = 0;
  std::size_t for_next_ = 0;
  std::size_t for_running_ = 0;
  std::size_t for_replies_ = 0;
};

}  // namespace rpcrdma::transport
